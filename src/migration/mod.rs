//! Moving from one key version to the next.

mod inherit;
mod reshape;
mod retire;
mod standing;

pub(crate) use self::inherit::inherit;
pub(crate) use self::retire::Retirement;
pub(crate) use self::standing::{Phase, Standing};
