//! Decimals, unsigned integers and bit strings.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Zero as _};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{DecodeError, json};

/// PostgreSQL's numeric, the widest decimal of any source, has at most 147,455 digits.
const MAX_DIGITS: usize = 150_000;

pub(super) fn decimal(value: &str, scale: i32, out: &mut String) -> Result<(), DecodeError> {
    let too_long = || DecodeError::bad(format_args!("a decimal has over {MAX_DIGITS} digits"));
    if value.len() > MAX_DIGITS {
        return Err(too_long());
    }
    let (unscaled, scale) = if value.starts_with('"') {
        let text = json::unquoted(value)?;
        let mut small = [0; 18];
        if let (Ok(len @ 1..=16), Ok(scale @ 0..=64)) =
            (BASE64_STANDARD.decode_slice(&*text, &mut small), usize::try_from(scale))
        {
            let first = i128::from(small[0].cast_signed());
            let unscaled =
                small[1..len].iter().fold(first, |sum, &byte| sum << 8 | i128::from(byte));
            push_small(unscaled, scale, out);
            return Ok(());
        }
        (BigInt::from_signed_bytes_be(&bytes(&text)?), scale.into())
    } else {
        // With decimal.format=NUMERIC it is a JSON number, perhaps with an exponent.
        let number: BigDecimal =
            value.parse().map_err(|_| DecodeError::bad("it is not a decimal"))?;
        number.into_bigint_and_exponent()
    };
    if scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    let number = BigDecimal::new(unscaled, scale);
    // Zeros are appended as text, which is far quicker than multiplying. Zero itself gets none.
    let number = if number.is_zero() { number.with_scale(scale.max(0)) } else { number };
    json::push_string(out, &number.to_plain_string());
    Ok(())
}

fn push_small(unscaled: i128, scale: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs());
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if unscaled < 0 { "\"-" } else { "\"" });
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', scale - fraction.len()));
        out.push_str(fraction);
    }
    out.push('"');
}

pub(super) fn variable_decimal(value: &str, out: &mut String) -> Result<(), DecodeError> {
    #[derive(Deserialize)]
    struct Variable<'a> {
        scale: i32,
        #[serde(borrow)]
        value: &'a RawValue,
    }
    let Variable { scale, value } = serde_json::from_str(value)?;
    decimal(value.get(), scale, out)
}

/// MySQL's BIGINT UNSIGNED arrives as the signed number with the same bits.
pub(super) fn unsigned(value: &str, out: &mut String) -> Result<(), DecodeError> {
    if value.starts_with('-') {
        out.push_str(itoa::Buffer::new().format(super::integer(value)?.cast_unsigned()));
    } else {
        out.push_str(value);
    }
    Ok(())
}

/// Writes little-endian bytes as `0`s and `1`s. Without a fixed length, leading zeros are left out.
pub(super) fn bits(value: &str, length: usize, out: &mut String) -> Result<(), DecodeError> {
    let bytes = bytes(&json::unquoted(value)?)?;
    let is_set = |bit: usize| bytes.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1);
    let used = (0..bytes.len() * 8).rfind(|&bit| is_set(bit)).map_or(1, |top| top + 1);
    let length = if length <= MAX_DIGITS { length.max(used) } else { used };
    out.push('"');
    out.extend((0..length).rev().map(|bit| if is_set(bit) { '1' } else { '0' }));
    out.push('"');
    Ok(())
}

fn bytes(text: &str) -> Result<Vec<u8>, DecodeError> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|_| DecodeError::bad("its type is encoded as base64, but it is not"))
}
