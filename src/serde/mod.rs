//! Settings from a file, and reports for a health endpoint.

mod reports;
mod settings;
mod value;

pub use settings::Settings;
