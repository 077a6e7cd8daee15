//! A row filter in CEL. Each column is a variable, and `row` is all of them.

use std::collections::HashMap;

use cel::{Context, ExecutionError, IdedExpr, Program, Value};
use serde_json::Value as Json;

use super::{Row, nulls};
use crate::{DecodeError, SettingError, UNAVAILABLE};

const TYPES: [&str; 10] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];

pub(super) struct Filter {
    condition: IdedExpr,
    variables: Vec<String>,
    functions: Context<'static, 'static>,
}

impl Filter {
    pub(super) fn new(expression: &str) -> Result<Self, SettingError> {
        let program =
            Program::compile(expression).map_err(|error| SettingError::new("filter", error))?;
        let variables = program.references().variables().into_iter().map(String::from).collect();
        let mut condition = program.expression().clone();
        nulls::rewrite(&mut condition);
        Ok(Self { condition, variables, functions: nulls::functions()? })
    }

    /// As in SQL, a row does not match if a NULL leaves the answer unknown.
    pub(super) fn matches<'a>(
        &self,
        row: &Row<'a>,
        column: impl Fn(&str) -> Result<&'a str, DecodeError>,
    ) -> Result<bool, DecodeError> {
        let mut scope = self.functions.new_inner_scope();
        for name in &self.variables {
            let is_column = || row.iter().any(|(own, _)| own == name);
            let value = if name == "row" && !is_column() {
                let mut columns = HashMap::new();
                for (name, value) in row {
                    let value = if *value == UNAVAILABLE { column(name)? } else { value };
                    columns.insert(name.to_string(), converted(serde_json::from_str(value)?));
                }
                columns.into()
            } else if TYPES.contains(&name.as_str()) && !is_column() {
                continue;
            } else {
                converted(serde_json::from_str(column(name)?)?)
            };
            scope.add_variable_from_value(name, value);
        }
        // The library's own messages quote the values.
        let cause = match scope.resolve(&self.condition) {
            Ok(Value::Bool(matches)) => return Ok(matches),
            Err(ExecutionError::UndeclaredReference(name)) => format!("there is no function {name:?}"),
            Err(ExecutionError::NoSuchKey(_)) => "a member that it reads is missing; test for it with has()".into(),
            Ok(Value::Null) => return Ok(false),
            Err(error) if is_about_null(&error) => return Ok(false),
            Ok(_) => "its result is not true or false".into(),
            Err(_) => "the types do not fit; decimals and times are strings, so use double() or timestamp()".into(),
        };
        Err(DecodeError::bad(format_args!("filter: {cause}")))
    }
}

fn is_about_null(error: &ExecutionError) -> bool {
    match error {
        ExecutionError::NoSuchOverload(call) => {
            call.argument_types().iter().any(|kind| kind.starts_with("null"))
        }
        ExecutionError::UnexpectedType { got, .. } => got.starts_with("null"),
        ExecutionError::ValuesNotComparable(a, b)
        | ExecutionError::UnsupportedBinaryOperator(_, a, b) => {
            matches!(a, Value::Null) || matches!(b, Value::Null)
        }
        _ => false,
    }
}

/// Converts JSON to a CEL value. The library's own conversion makes positive integers unsigned, and
/// then `qty + 1` fails.
fn converted(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(value),
        Json::Number(number) => (number.as_i64().map(Value::Int))
            .or(number.as_u64().map(Value::UInt))
            .unwrap_or(Value::Float(number.as_f64().unwrap_or(f64::NAN))),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(converted).collect::<Vec<_>>().into(),
        Json::Object(members) => members
            .into_iter()
            .map(|(name, value)| (name, converted(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
