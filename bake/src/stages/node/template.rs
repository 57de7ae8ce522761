//! Renders the templates that go into an image.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, UndefinedBehavior};

/// A limit on a template's steps, so that an endless loop fails. Real templates use far fewer.
const FUEL: u64 = 10_000_000;

pub(super) struct Renderer {
    environment: Environment<'static>,
    context: Value,
}

impl Renderer {
    pub(super) fn new(context: &serde_json::Value) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        Ok(Self { environment, context: Serde(context).into() })
    }

    /// An error names the template and its line.
    pub(super) fn render(&self, name: &str, template: &str) -> Result<String> {
        Ok(self.environment.render_named_str(name, template, self.context.clone())?)
    }
}
