//! A pool's settings as plain data.

use std::fmt;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

use super::value::read_once;
use crate::{Builder, Discipline, Manager};

/// Each name is a field, a key and a setter of the builder's.
macro_rules! settings {
    ($(#[$attribute:meta])* pub struct Settings { $($key:ident: $type:ty,)* }) => {
        $(#[$attribute])*
        pub struct Settings {
            $(
                #[doc = concat!("See [`Builder::", stringify!($key), "`].")]
                pub $key: Option<$type>,
            )*
        }

        const KEYS: &[&str] = &[$(stringify!($key)),*];

        impl Settings {
            fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
                match key {
                    $(stringify!($key) => read_once(key, &mut self.$key, map),)*
                    _ => Err(A::Error::unknown_field(key, KEYS)),
                }
            }

            fn apply<M: Manager>(self, mut builder: Builder<M>) -> Builder<M> {
                $(if let Some(value) = self.$key {
                    builder = builder.$key(value);
                })*
                builder
            }
        }
    };
}

settings! {
    /// A pool's settings, as read from a file or the environment. [`Builder::settings`] takes them.
    ///
    /// ```
    /// # fn open(manager: impl ebbpool::Manager) -> Result<(), Box<dyn std::error::Error>> {
    /// let settings: ebbpool::Settings = serde_json::from_str(
    ///     r#"{ "max_size": 16, "acquire_timeout": "500ms", "max_lifetime": "off" }"#,
    /// )?;
    /// let pool = ebbpool::Pool::builder(manager).settings(&settings).build()?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// Every key is optional. An unknown key or a bad value is an error that names the key.
    ///
    /// | Value | Written as |
    /// |---|---|
    /// | A time | `"30s"`, `"500ms"`, `"1h 30m"`; `"never"` for [`Duration::MAX`] |
    /// | A limit that can be off | a value, or `"off"`, `"never"`, `"none"`, `false` or null |
    /// | `discipline` | `"fifo"`, `"newest_first"` or `"adaptive"` |
    /// | A number or a switch | itself, or as text |
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct Settings {
        name: String,
        min_size: usize,
        max_size: usize,
        acquire_timeout: Duration,
        max_waiters: usize,
        discipline: Discipline,
        fail_fast: bool,
        connect_timeout: Duration,
        check_timeout: Duration,
        check_after: Duration,
        keepalive: Option<Duration>,
        max_lifetime: Option<Duration>,
        max_uses: Option<u64>,
        target_wait: Duration,
        shrink_after: Duration,
        congestion_guard: bool,
        max_workers: usize,
        max_abandoned: usize,
        long_hold: Option<Duration>,
    }
}

impl<M: Manager> Builder<M> {
    /// Applies each of `settings` that is present. The others stay as they are, so calls before
    /// this one give defaults, and calls after it overrule the file.
    pub fn settings(self, settings: &Settings) -> Self {
        settings.clone().apply(self)
    }
}

/// Written by hand so that an error names the key of a bad value, which many formats do not.
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Table)
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Settings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of pool settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Settings, A::Error> {
        let mut settings = Settings::default();
        while let Some(key) = map.next_key::<String>()? {
            settings.read(&key, &mut map)?;
        }
        Ok(settings)
    }
}
