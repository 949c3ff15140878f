//! The value of one setting.
//!
//! Every value is read as text, since that is all that the environment and some formats have.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, Unexpected, Visitor};

use crate::Discipline;

/// A type that a setting can have.
pub(super) trait Value: Sized {
    /// Completes "expected `key` to be".
    fn expected() -> String;

    /// Takes text in lower case, with no space around it.
    fn from_word(word: &str) -> Option<Self>;

    fn from_text(text: &str) -> Option<Self> {
        Self::from_word(&text.trim().to_lowercase())
    }

    fn from_null() -> Option<Self> {
        None
    }
}

impl Value for String {
    fn expected() -> String {
        "text".into()
    }

    fn from_word(word: &str) -> Option<Self> {
        Some(word.into())
    }

    fn from_text(text: &str) -> Option<Self> {
        Self::from_word(text.trim())
    }
}

impl Value for u64 {
    fn expected() -> String {
        "a whole number of 0 or more".into()
    }

    fn from_word(word: &str) -> Option<Self> {
        word.parse().ok()
    }
}

impl Value for usize {
    fn expected() -> String {
        u64::expected()
    }

    fn from_word(word: &str) -> Option<Self> {
        word.parse().ok()
    }
}

impl Value for bool {
    fn expected() -> String {
        "true or false".into()
    }

    fn from_word(word: &str) -> Option<Self> {
        match word {
            "true" | "on" | "yes" | "1" => Some(true),
            "false" | "off" | "no" | "0" => Some(false),
            _ => None,
        }
    }
}

impl Value for Duration {
    fn expected() -> String {
        r#"a time with a unit, such as "30s" or "500ms""#.into()
    }

    /// The lower case makes `30M` minutes, which humantime would take for months.
    fn from_word(word: &str) -> Option<Self> {
        match word {
            "never" => Some(Self::MAX),
            _ => humantime::parse_duration(word).ok(),
        }
    }
}

impl Value for Discipline {
    fn expected() -> String {
        r#""fifo", "newest_first" or "adaptive""#.into()
    }

    fn from_word(word: &str) -> Option<Self> {
        match &*word.replace(['_', '-', ' '], "") {
            "fifo" => Some(Self::Fifo),
            "newestfirst" => Some(Self::NewestFirst),
            "adaptive" => Some(Self::ADAPTIVE),
            _ => None,
        }
    }
}

impl<T: Value> Value for Option<T> {
    fn expected() -> String {
        T::expected() + r#", or "off""#
    }

    fn from_word(word: &str) -> Option<Self> {
        match word {
            "off" | "never" | "none" | "false" => Some(None),
            _ => T::from_word(word).map(Some),
        }
    }

    fn from_null() -> Option<Self> {
        Some(None)
    }
}

/// Reads the value of `key` into `field`, which must still be empty.
pub(super) fn read_once<'de, T: Value, A: MapAccess<'de>>(
    key: &str,
    field: &mut Option<T>,
    map: &mut A,
) -> Result<(), A::Error> {
    match field.replace(map.next_value_seed(Reader(key, PhantomData))?) {
        Some(_) => Err(A::Error::custom(format_args!("`{key}` is set twice"))),
        None => Ok(()),
    }
}

/// Names its key in every error.
struct Reader<'a, T>(&'a str, PhantomData<T>);

impl<T: Value> Reader<'_, T> {
    fn parse<E: Error>(self, text: impl ToString, found: Unexpected<'_>) -> Result<T, E> {
        T::from_text(&text.to_string()).ok_or_else(|| E::invalid_value(found, &self))
    }
}

impl<'de, T: Value> DeserializeSeed<'de> for Reader<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<T: Value> Visitor<'_> for Reader<'_, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` to be {}", self.0, T::expected())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.parse(text, Unexpected::Str(text))
    }

    fn visit_bool<E: Error>(self, switch: bool) -> Result<T, E> {
        self.parse(switch, Unexpected::Bool(switch))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.parse(number, Unexpected::Signed(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.parse(number, Unexpected::Unsigned(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.parse(number, Unexpected::Float(number))
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        T::from_null().ok_or_else(|| E::invalid_value(Unexpected::Unit, &self))
    }

    fn visit_none<E: Error>(self) -> Result<T, E> {
        self.visit_unit()
    }
}
