// Preloaded, this takes from the files under TROUPE_HOME what LACKS names: locks, links or modes.
#include <cerrno>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <sys/stat.h>

namespace {

bool lacks(std::string_view what, std::string_view path) {
  const char* lack = std::getenv("LACKS");
  const char* home = std::getenv("TROUPE_HOME");
  return lack != nullptr && home != nullptr && what == lack && path.starts_with(home);
}

int refuse(int error) {
  errno = error;
  return -1;
}

template <class... Arguments>
int call_real(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

} // namespace

int odd_flock(int file, int how) asm("flock");
int odd_link(const char* from, const char* to) asm("link");
int odd_rename(int from_folder, const char* from, int to_folder, const char* to,
               unsigned flags) asm("renameat2");
int odd_mkostemp(char* name, int flags) asm("mkostemp");

[[gnu::visibility("default")]] int odd_flock(int file, int how) {
  const auto path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file));
  return lacks("locks", path.native()) ? refuse(ENOSYS) : call_real("flock", file, how);
}

[[gnu::visibility("default")]] int odd_link(const char* from, const char* to) {
  return lacks("links", to) ? refuse(EPERM) : call_real("link", from, to);
}

[[gnu::visibility("default")]] int odd_rename(int from_folder, const char* from, int to_folder,
                                              const char* to, unsigned flags) {
  return lacks("links", to) ? refuse(EINVAL)
                            : call_real("renameat2", from_folder, from, to_folder, to, flags);
}

[[gnu::visibility("default")]] int odd_mkostemp(char* name, int flags) {
  const int file = call_real("mkostemp", name, flags);
  if (lacks("modes", name))
    ::fchmod(file, ACCESSPERMS);
  return file;
}
