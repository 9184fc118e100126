#include "net/store/s3/s3_reply.hpp"

#include "net/store/s3/pending.hpp"

#include <boost/property_tree/xml_parser.hpp>

#include <sstream>

namespace troupe::s3 {
namespace {

using xml = boost::property_tree::ptree;

/// Nothing unless `body` is XML with such a root.
std::optional<xml> read_root(const std::string& body, const char* name) {
  try {
    std::istringstream text(body);
    xml document;
    boost::property_tree::read_xml(text, document);
    return std::move(document.get_child(name));
  } catch (const boost::property_tree::ptree_error&) {
    return std::nullopt;
  }
}

std::string text_of(const xml& parent, const char* name) {
  const auto child = parent.find(name);
  return child == parent.not_found() ? "" : child->second.data();
}

std::vector<std::string> keys_of(const xml& root, const char* element) {
  std::vector<std::string> keys;
  for (const auto& [name, child] : root)
    if (name == element)
      keys.push_back(text_of(child, "Key"));
  return keys;
}

} // namespace

std::optional<server_error> error_of(const reply& received) {
  const auto root = received.status < 300 ? std::nullopt : read_root(received.body, "Error");
  if (!root)
    return std::nullopt;
  return server_error{text_of(*root, "Code"), text_of(*root, "Message")};
}

listed_page read_listed_page(const std::string& body) {
  const auto root = read_root(body, "ListBucketResult");
  if (!root)
    throw passing_failure("the server's answer is not a listing");
  listed_page page{keys_of(*root, "Contents")};
  if (text_of(*root, "IsTruncated") == "true") {
    page.next_token = text_of(*root, "NextContinuationToken");
    if (page.next_token.empty())
      throw passing_failure("the server cut a listing short, and did not say where it goes on");
  }
  return page;
}

std::vector<std::string> read_removed_keys(const std::string& body) {
  return keys_of(read_root(body, "DeleteResult").value_or(xml()), "Deleted");
}

std::string write_removal(const std::vector<std::string>& keys) {
  std::string body = R"(<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  for (const auto& key : keys)
    body += "<Object><Key>" + boost::property_tree::xml_parser::encode_char_entities(key) +
            "</Key></Object>";
  return body + "</Delete>";
}

} // namespace troupe::s3
