//! Jinja, set up as Salt sets up Jinja2.

use std::io;
use std::path::{Component, Path};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::size::{MIB, Size};
use kbake_common::{privacy, reject};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::placeholders::{FEDERATIONS, FEDERATIONS_FLAG, federations};
use super::printed::PrintedValues;
use super::rewrite::rewrite;
use super::shape::check_depth;
use super::{Values, filters, mutable, structure};
use crate::setting_names::{PILLAR, SET, TEMPLATE, VALUES};
use crate::text_file::TextFile;

/// The API server's template, the largest of Kubernetes', takes under a thousand steps.
const MAX_STEPS: u64 = 2_000_000;
const MAX_OUTPUT: u64 = 16 * MIB;

/// Renders `template`, and refuses a value that YAML would read as more than text.
pub(super) fn render(template: &TextFile, values: &Values) -> Result<TextFile> {
    let (variables, checked_values) = with_federations(template.text(), values);
    let included_mode = Arc::new(AtomicU32::new(privacy::PUBLIC));
    let mut environment = environment().map_err(|error| explain(&error, template))?;
    if let Some(folder) = template.path().and_then(Path::parent).map(Path::to_owned) {
        let mode = included_mode.clone();
        environment.set_loader(move |name| load(&folder, name, &mode));
    }
    let text = run(&environment, template, &variables)?;

    // A second run prints a harmless word for each risky value, which shows the intended structure.
    let printed = PrintedValues::replace_in(&mut environment, checked_values.risky_texts());
    let model = run(&environment, template, &variables)?;
    let (names, texts) = printed.names_and_texts();
    if let Some(index) = structure::find_misread(&model, &texts, &text) {
        // The message leaves the value out, since it can be a password.
        reject!("{}: the value of {} {}", template.name(), names[index], structure::MISREAD;
            "write `| yaml_dquote` after it in the template to quote it, or `| safe` if it is meant to be YAML");
    }
    Ok(template.with_text(text).restricted_to(included_mode.load(Relaxed)))
}

fn run(environment: &Environment<'_>, template: &TextFile, variables: &Values) -> Result<String> {
    let text = rewrite(template.text());
    let mut output = Capped(Vec::new());
    let rendered = check_depth(template.text()).and_then(|()| {
        let compiled = environment.template_from_named_str(template.name(), &text)?;
        compiled.render_captured_to(variables.to_context(), &mut output).map(drop)
    });
    rendered.map_err(|error| explain(&error, template))?;
    Ok(String::from_utf8(output.0)?)
}

fn environment<'s>() -> Result<Environment<'s>, Error> {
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
    Ok(environment)
}

/// Reads a template that another includes, from `folder` or below it, and adds its privacy to `mode`.
fn load(folder: &Path, name: &str, mode: &AtomicU32) -> Result<Option<String>, Error> {
    let is_inside = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let path = folder.join(name);
    if !is_inside || !path.is_file() {
        return Ok(None);
    }
    let source = TextFile::open(&path)
        .map_err(|error| Error::new(ErrorKind::BadInclude, error.to_string()))?;
    check_depth(source.text())?;
    mode.fetch_and(source.mode(), Relaxed);
    Ok(Some(rewrite(source.text())))
}

/// Where the federation map stands alone on a line, it becomes a whole list item or nothing.
///
/// Returns the values to render with, and the values as the user means them, without the item's dash.
fn with_federations(text: &str, values: &Values) -> (Values, Values) {
    let expression = format!("{{{{pillar['{FEDERATIONS}']}}}}");
    if !text.lines().any(|line| line.contains(FEDERATIONS) && line.replace(' ', "") == expression) {
        return (values.clone(), values.clone());
    }
    let map = federations(values);
    let item = map.as_ref().map(|map| format!("{FEDERATIONS_FLAG}{map}"));
    let with = |text: Option<String>| {
        values.with(&["pillar", FEDERATIONS], text.unwrap_or_default().into())
    };
    (with(item), with(map))
}

/// Turns minijinja's error into one with the template's line and a remedy.
fn explain(outer: &Error, template: &TextFile) -> anyhow::Error {
    // The innermost error is the one in the included file or the macro.
    let chain = std::iter::successors(Some(outer), |&error| {
        std::error::Error::source(error)?.downcast_ref()
    });
    let error = chain.last().unwrap_or(outer);
    let what = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("the template passes the limit of {MAX_STEPS} steps"),
        (ErrorKind::WriteFailure, _) => {
            format!("the template passes the limit of {} of output", Size(MAX_OUTPUT))
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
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
