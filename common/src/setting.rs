//! How a library's message refers to one of the user's settings.
//!
//! A library cannot know whether that came from a flag or from a key of a file. So it names the
//! [`Setting`], and the program says once how settings are spelled.

use std::fmt;
use std::sync::OnceLock;

static SPELLING: OnceLock<fn(&str) -> String> = OnceLock::new();

/// A setting, such as the disk's `size`. It displays as [`spell_with`] decides, or else in
/// backticks.
#[derive(Debug, Clone, Copy)]
pub struct Setting(&'static str);

impl Setting {
    /// The setting called `name`, in lower case and with dashes between its words.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SPELLING.get() {
            Some(spell) => f.write_str(&spell(self.0)),
            None => write!(f, "`{}`", self.0),
        }
    }
}

/// Sets the function that writes a setting's name as the user would type it. Later calls are
/// ignored.
pub fn spell_with(spell: fn(&str) -> String) {
    SPELLING.get_or_init(|| spell);
}
