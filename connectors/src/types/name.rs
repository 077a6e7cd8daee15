//! The names of types, in schemas and in settings.

use super::time::Unit::{Micro, Milli, Nano};
use super::{Kind, Type};
use crate::SettingError;

/// Returns the type that Debezium or Kafka Connect calls `name`. The name is in lower case and has
/// no package. `number` is a decimal's scale or the length of a bit string.
fn by_short_name(name: &str, number: Option<i32>) -> Option<Kind> {
    Some(match name {
        "decimal" => Kind::Decimal { scale: number? },
        "variablescaledecimal" => Kind::VariableDecimal,
        "bits" => {
            Kind::Bits { length: number.and_then(|n| n.try_into().ok()).unwrap_or(usize::MAX) }
        }
        "unsigned" => Kind::Unsigned,
        "date" => Kind::Date,
        "time" | "millitime" => Kind::Time(Milli),
        "microtime" => Kind::Time(Micro),
        "nanotime" => Kind::Time(Nano),
        "timestamp" | "millitimestamp" => Kind::Timestamp(Milli),
        "microtimestamp" => Kind::Timestamp(Micro),
        "nanotimestamp" => Kind::Timestamp(Nano),
        "microduration" => Kind::Duration(Micro),
        "nanoduration" => Kind::Duration(Nano),
        "zonedtime" | "zonedtimestamp" => Kind::Zoned,
        "isodate" | "isotime" | "isotimestamp" => Kind::FalselyZoned,
        "structureddate"
        | "structuredtime"
        | "structuredtimestamp"
        | "structuredzonedtime"
        | "structuredzonedtimestamp" => Kind::Structured,
        "structuredduration" => Kind::StructuredDuration,
        "json" => Kind::Json,
        _ => return None,
    })
}

impl Type {
    /// The type of a Connect schema with this name and these parameters, if it has an encoding.
    pub(super) fn logical<'a>(
        name: Option<&str>,
        parameter: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        let Some(name) = name else {
            let source = parameter("__debezium.source.column.type")?;
            return source.starts_with("BIGINT UNSIGNED").then_some(Self(Kind::Unsigned));
        };
        let (package, short) = name.rsplit_once('.')?;
        if !["io.debezium.time", "io.debezium.data", "org.apache.kafka.connect.data"]
            .contains(&package)
        {
            return None;
        }
        let number =
            parameter("scale").or_else(|| parameter("length")).and_then(|n| n.parse().ok());
        by_short_name(&short.to_ascii_lowercase(), number).map(Self)
    }
}

impl TryFrom<String> for Type {
    type Error = SettingError;

    /// The error names no setting, because only the caller knows where the text came from.
    fn try_from(text: String) -> Result<Self, SettingError> {
        let name = text.to_ascii_lowercase().replace(' ', "");
        let (name, is_array) = name.strip_suffix("[]").map_or((&*name, false), |item| (item, true));
        let (name, number) = match name.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some((name, number)) => (name, number.rsplit(',').next().and_then(|n| n.parse().ok())),
            None => (name, None),
        };
        let name = &*name.replace(['-', '_'], "");
        if matches!(name, "time" | "timestamp") {
            return Err(SettingError::new(
                "",
                format!(
                    "{text:?} does not say its unit; write Milli, Micro or Nano before it \
                 (PostgreSQL's default is Micro)"
                ),
            ));
        }
        let kind = by_short_name(name.rsplit('.').next().unwrap_or(name), number).ok_or_else(|| {
            let problem = format!(
                "{text:?} is no type; write Decimal(SCALE), VariableScaleDecimal, Date, MicroTime, \
                 MicroTimestamp (or Milli…, Nano…), ZonedTimestamp, MicroDuration, Json, \
                 Bits(LENGTH) or Unsigned, with [] after it for an array"
            );
SettingError::new("", problem)
        })?;
        Ok(if is_array { Self::array(Self(kind)) } else { Self(kind) })
    }
}
