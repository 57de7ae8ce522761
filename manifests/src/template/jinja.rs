//! Jinja, set up as Salt sets up Jinja2.

use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::size::{MIB, Size};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::placeholders::{FEDERATIONS, federations};
use super::rewrite::rewrite;
use super::shape::check_depth;
use super::{Values, filters, mutable};
use crate::setting_names::{PILLAR, SET, TEMPLATE, VALUES};
use crate::source::Source;

/// The API server's template, the largest of Kubernetes', takes under a thousand steps.
const MAX_STEPS: u64 = 2_000_000;
const MAX_OUTPUT: u64 = 16 * MIB;

pub(super) fn render(template: &Source, values: &Values, folder: Option<&Path>) -> Result<String> {
    let text = rewrite(template.text());
    let values = with_federations(template.text(), values);
    let mut output = Capped(Vec::new());
    let rendered = environment(folder).and_then(|environment| {
        check_depth(template.text())?;
        let compiled = environment.template_from_named_str(template.name(), &text)?;
        compiled.render_captured_to(mutable::thaw(values.to_value()), &mut output).map(drop)
    });
    rendered.map_err(|error| explain(&error, template))?;
    Ok(String::from_utf8(output.0)?)
}

fn environment<'s>(folder: Option<&Path>) -> Result<Environment<'s>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(MAX_STEPS));
    // Without this, a release build does not say which value is undefined.
    environment.set_debug(true);
    filters::install(&mut environment);
    mutable::install(&mut environment);
    if let Some(folder) = folder.map(Path::to_owned) {
        environment.set_loader(move |name| load(&folder, name));
    }
    Ok(environment)
}

/// Reads a template that another includes, from `folder` or below it.
fn load(folder: &Path, name: &str) -> Result<Option<String>, Error> {
    let is_inside = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let path: PathBuf = folder.join(name);
    if !is_inside || !path.is_file() {
        return Ok(None);
    }
    let source = Source::open(&path)
        .map_err(|error| Error::new(ErrorKind::BadInclude, error.to_string()))?;
    check_depth(source.text())?;
    Ok(Some(rewrite(source.text())))
}

/// Where the federation map stands alone on a line, it is a list item or nothing.
fn with_federations(text: &str, values: &Values) -> Values {
    let blank = format!("{{{{pillar['{FEDERATIONS}']}}}}");
    if !text.lines().any(|line| line.contains(FEDERATIONS) && line.replace(' ', "") == blank) {
        return values.clone();
    }
    let item = federations(values).map(|map| format!("- --federations={map}"));
    values.with(&["pillar", FEDERATIONS], item.unwrap_or_default().into())
}

fn explain(outer: &Error, template: &Source) -> anyhow::Error {
    // The innermost error is the one in the included file or the macro.
    let chain = std::iter::successors(Some(outer), |&error| {
        std::error::Error::source(error)?.downcast_ref()
    });
    let error = chain.last().unwrap_or(outer);
    let what = error
        .detail()
        .map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()));
    let what = match error.kind() {
        ErrorKind::OutOfFuel => format!("the template passes the limit of {MAX_STEPS} steps"),
        ErrorKind::WriteFailure => {
            format!("the template passes the limit of {} of output", Size(MAX_OUTPUT))
        }
        _ => what,
    };
    let hint = remedy(error.kind());
    let name = error.name().unwrap_or(template.name());
    let Some(line) = error.line() else { return anyhow!("{name}: {what}").hint(hint).invalid() };
    let shown =
        template.text().lines().nth(line.saturating_sub(1)).filter(|_| name == template.name());
    let shown = shown.map(|shown| format!("\n{:.200}", shown.trim())).unwrap_or_default();
    anyhow!("{name}:{line}: {what}{shown}").hint(hint).invalid()
}

fn remedy(fault: ErrorKind) -> String {
    match fault {
        ErrorKind::OutOfFuel | ErrorKind::WriteFailure => "shorten its loops".into(),
        ErrorKind::SyntaxError => format!(
            "correct it; render a Helm chart with helm first, and pass {TEMPLATE} none for a file that is no template"
        ),
        ErrorKind::TemplateNotFound => {
            "a template can include files from its own folder and below".into()
        }
        ErrorKind::UndefinedError => format!("give it a value with {SET}, {VALUES} or {PILLAR}"),
        _ => format!(
            "check this line, and the values that it reads from {SET}, {VALUES} and {PILLAR}"
        ),
    }
}

/// A buffer that refuses to grow past [`MAX_OUTPUT`].
struct Capped(Vec<u8>);

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > MAX_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
