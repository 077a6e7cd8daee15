//! Builds one tree of settings from a file and the environment.

use std::ffi::OsString;
use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail};
use config::{FileFormat, Format as _, Map, Value, ValueKind};
use ifnewer_connectors::SettingRoles;

use super::section::Section;

/// The settings that must be quoted if they look like a number. YAML would silently read `007` as
/// 7.
const ALWAYS_TEXT: [&str; 8] =
    ["password", "secret", "token", "admin_token", "username", "group", "namespace", "entity"];

type Variables = (OsString, OsString);

pub(crate) fn read(
    file: &Path,
    environment: impl IntoIterator<Item = Variables>,
) -> Result<Section> {
    let origin = file.display().to_string();
    let mut text = String::new();
    std::fs::File::open(file)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text))
        .with_context(|| format!("cannot read the configuration {origin}"))?;
    let extension = file.extension().map(|extension| extension.to_ascii_lowercase());
    let is_yaml = extension.is_some_and(|extension| extension == "yaml" || extension == "yml");
    let folder = file.parent().unwrap_or(file);
    parse(
        &text,
        folder,
        if is_yaml { FileFormat::Yaml } else { FileFormat::Toml },
        &origin,
        environment,
    )
}

pub(crate) fn parse(
    text: &str,
    folder: &Path,
    format: FileFormat,
    origin: &str,
    environment: impl IntoIterator<Item = Variables>,
) -> Result<Section> {
    let origin = origin.to_owned();
    let mut root = format.parse(Some(&origin), text).map_err(|error| {
        // TOML's message quotes the line, which may hold a password.
        let message = error.to_string();
        let unquoted = message.lines().filter(|line| {
            !line
                .trim_start_matches([' ', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9'])
                .starts_with('|')
        });
        anyhow!("{origin}: {}", unquoted.collect::<Vec<_>>().join(": "))
    })?;
    if let Some(properties) = table(&mut root, "kafka").and_then(|kafka| table(kafka, "properties"))
    {
        *properties = flattened(std::mem::take(properties));
    }
    anchor_paths(&mut root, folder);
    for (name, value) in environment {
        if let Some(name) = name.to_str() {
            apply(&mut root, name, value)?;
        }
    }
    check_quotes(&root, "")?;
    Ok(Section::root(root, origin))
}

fn table<'a>(parent: &'a mut Map<String, Value>, name: &str) -> Option<&'a mut Map<String, Value>> {
    match &mut parent.get_mut(name)?.kind {
        ValueKind::Table(table) => Some(table),
        _ => None,
    }
}

/// A path in a file is relative to that file.
fn anchor_paths(table: &mut Map<String, Value>, folder: &Path) {
    for (name, value) in table {
        match &mut value.kind {
            ValueKind::Table(inner) if !is_keyed_by_column(name) => anchor_paths(inner, folder),
            ValueKind::String(path) if is_path(name, path) => {
                *path = folder.join(&*path).display().to_string();
            }
            _ => {}
        }
    }
}

/// Whether the table `name` has the names of columns in it, and not those of settings.
fn is_keyed_by_column(name: &str) -> bool {
    name == "rename" || SettingRoles::default().keyed_by_column.contains(&name)
}

/// Whether the setting `name` holds the path of a file or a folder.
pub(crate) fn is_path(name: &str, value: &str) -> bool {
    match name.rsplit_once('.') {
        // `probe` tells librdkafka to look in the system's usual places.
        Some((_, "location")) => value != "probe" && !value.is_empty(),
        Some((_, last)) => last == "file",
        None => name == "folder" || name.ends_with("_file") || name.ends_with("_schema"),
    }
}

/// TOML reads an unquoted `sasl.username` as a table in a table.
fn flattened(table: Map<String, Value>) -> Map<String, Value> {
    let mut flat = Map::new();
    for (name, value) in table {
        match value.kind {
            ValueKind::Table(inner) => {
                flat.extend(
                    flattened(inner)
                        .into_iter()
                        .map(|(rest, value)| (format!("{name}.{rest}"), value)),
                );
            }
            _ => flat.extend([(name, value)]),
        }
    }
    flat
}

/// Applies a variable of the form `IFNEWER_TABLE__KEY`. The `config` crate's own source would use
/// lower-case names in place of the file's spelling, and would nest the dotted ones.
fn apply(root: &mut Map<String, Value>, variable: &str, value: OsString) -> Result<()> {
    let Some(path) = variable.strip_prefix("IFNEWER_") else { return Ok(()) };
    let path = path.trim_start_matches('_').to_lowercase();
    let steps: Vec<String> = match path.strip_prefix("kafka__properties__") {
        Some(property) => {
            vec!["kafka".into(), "properties".into(), property.replace("__", ".").replace('_', ".")]
        }
        None if path.contains("__") || ["decode_threads", "key_version"].contains(&&*path) => {
            path.split("__").map(String::from).collect()
        }
        None => return Ok(()),
    };
    let origin = format!("the environment variable {variable}");
    let Ok(text) = value.into_string() else { bail!("{origin} is not UTF-8 text") };
    let mut table = root;
    for (depth, step) in steps.iter().enumerate() {
        let spelled_alike = |name: &&String| {
            name.to_lowercase().replace(['-', '.', ':'], "_") == step.replace('.', "_")
        };
        let name = table.keys().find(spelled_alike).unwrap_or(step).clone();
        if depth + 1 == steps.len() {
            table.insert(name, Value::new(Some(&origin), text));
            break;
        }
        let value = table.entry(name).or_insert_with(|| Value::new(Some(&origin), ValueKind::Nil));
        if value.kind == ValueKind::Nil {
            value.kind = ValueKind::Table(Map::new());
        }
        let ValueKind::Table(inner) = &mut value.kind else {
            bail!("{origin}: {step} is not a table")
        };
        table = inner;
    }
    Ok(())
}

fn check_quotes(table: &Map<String, Value>, path: &str) -> Result<()> {
    for (name, value) in table {
        match &value.kind {
            ValueKind::Table(inner) => check_quotes(inner, &format!("{path}{name}."))?,
            ValueKind::String(_) | ValueKind::Array(_) | ValueKind::Nil => {}
            _ if ALWAYS_TEXT.contains(&name.rsplit('.').next().unwrap_or(name)) => bail!(
                "{path}{name} in {}: put the value in quotes, or it is read as a number or a \
                 boolean",
                value.origin().unwrap_or_default()
            ),
            _ => {}
        }
    }
    Ok(())
}
