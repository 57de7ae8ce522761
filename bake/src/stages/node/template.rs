//! Renders the templates that go into an image.

use std::collections::BTreeSet;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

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
        let rendered = self.environment.render_named_str(name, template, self.context.clone());
        rendered.map_err(|error| {
            let is_undefined = error.kind() == ErrorKind::UndefinedError;
            let line = error.line().and_then(|number| template.lines().nth(number.checked_sub(1)?));
            let line = line.filter(|_| is_undefined).unwrap_or_default();
            let is_missing = |variable: &String| line.contains(&**variable) && !self.has(variable);
            match variables_in(template).into_iter().find(is_missing) {
                Some(missing) => {
                    anyhow::Error::from(error).context(format!("{missing} has no value"))
                }
                None => error.into(),
            }
        })
    }

    fn has(&self, dotted_name: &str) -> bool {
        let is_function = self.environment.globals().any(|(name, _)| name == dotted_name);
        let value =
            dotted_name.split('.').try_fold(self.context.clone(), |it, key| it.get_attr(key));
        is_function || value.is_ok_and(|value| !value.is_undefined())
    }
}

/// The dotted names of the values that `template` reads. One that does not parse reads none.
pub(super) fn variables_in(template: &str) -> BTreeSet<String> {
    let environment = Environment::new();
    let parsed = environment.template_from_str(template);
    parsed.iter().flat_map(|template| template.undeclared_variables(true)).collect()
}
