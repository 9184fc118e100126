#pragma once

#include <bit>
#include <cstdint>

/// 64-bit fixed point, in which a sum does not depend on the order of its terms.
namespace troupe::fixed_point {

/// A number counts units of 2^-40.
inline constexpr double scale = 0x1p40;

/// A sum is safe while the magnitudes of its terms add up to less than this.
inline constexpr double range = 0x1p22;

// AVX2 cannot convert between double and int64. But adding this constant to a double under 2^51
// rounds it, and leaves it as a whole number in the low bits; two such halves cover all 64 bits.
inline constexpr double shifter = 0x1.8p52;
inline constexpr auto shifter_bits = std::bit_cast<uint64_t>(shifter);

/// The nearest number, in two's complement, so that sums wrap. Junk for a value out of range.
[[gnu::always_inline]] inline uint64_t from_real(double value) {
  const double scaled = value * (scale * 0x1p-32);
  const double high = scaled + shifter;
  const double low = (scaled - (high - shifter)) * 0x1p32 + shifter;
  return (std::bit_cast<uint64_t>(high) << 32) + (std::bit_cast<uint64_t>(low) - shifter_bits);
}

[[gnu::always_inline]] inline double to_real(uint64_t fixed) {
  // Flipping the sign bit adds 2^63, which makes the high half unsigned.
  const auto bits = fixed ^ (uint64_t{1} << 63);
  const double high = std::bit_cast<double>(shifter_bits | (bits >> 32)) - (shifter + 0x1p31);
  const double low = std::bit_cast<double>(shifter_bits | (bits & 0xffffffff)) - shifter;
  return (high * 0x1p32 + low) * (1 / scale);
}

} // namespace troupe::fixed_point
