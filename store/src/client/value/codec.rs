use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::client::Cause;
use crate::client::value::finite::FiniteCheck;

/// Turns a value into the `value` of an entry, and back. That is JSON, so a binary format travels as
/// a string.
///
/// ```
/// use ifnewer_store::{Cause, Codec};
/// use serde_json::value::{RawValue, to_raw_value};
///
/// struct Hex;
///
/// impl Codec<u32> for Hex {
///     fn encode(&self, value: &u32) -> Result<Box<RawValue>, Cause> {
///         Ok(to_raw_value(&format!("{value:x}"))?)
///     }
///
///     fn decode(&self, json: &str) -> Result<u32, Cause> {
///         Ok(u32::from_str_radix(serde_json::from_str(json)?, 16)?)
///     }
/// }
///
/// assert_eq!(Hex.decode(Hex.encode(&255).unwrap().get()).unwrap(), 255);
/// ```
pub trait Codec<V>: Send + Sync + 'static {
    /// The value as JSON.
    fn encode(&self, value: &V) -> Result<Box<RawValue>, Cause>;

    /// The value of `json`.
    fn decode(&self, json: &str) -> Result<V, Cause>;
}

/// The default codec: serde's JSON. Finite floats come back exactly. It refuses a value that holds NaN
/// or an infinity.
#[derive(Debug, Clone, Copy, Default)]
pub struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: &V) -> Result<Box<RawValue>, Cause> {
        to_json(value)
    }

    fn decode(&self, json: &str) -> Result<V, Cause> {
        Ok(serde_json::from_str(json)?)
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<Box<RawValue>, Cause> {
    let json = serde_json::value::to_raw_value(value)?;
    // A float that is not finite has become null, so most values need no second look.
    if json.get().contains("null") {
        value.serialize(FiniteCheck)?;
    }
    Ok(json)
}
