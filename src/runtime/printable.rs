//! Makes text from records and from Redis safe to print.
//!
//! A control character in a key or a value could otherwise command the terminal, or forge a line.

use std::fmt::{Display, Write as _};

/// Writes each control character as an escape, such as `\n` or `\u{1b}`.
pub(crate) fn line(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            shown.extend(character.escape_debug());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The same for text whose line breaks are its own.
pub(crate) fn lines(text: impl Display) -> String {
    text.to_string().split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// The same JSON on one line, and without a control character. JSON allows line breaks and tabs
/// between its tokens, and the control characters from U+007F on inside its strings.
pub(crate) fn json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\n' | '\r' | '\t' => shown.push(' '),
            _ if character.is_control() => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            _ => shown.push(character),
        }
    }
    shown
}
