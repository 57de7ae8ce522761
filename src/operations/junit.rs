//! Checks as JUnit XML, which CI systems show as tests.

use kbake_bake::Check;

pub(crate) fn render(suite: &str, checks: &[Check]) -> String {
    let case = |Check { stage, name, passed, detail, .. }: &Check| {
        let body = match detail.lines().next().unwrap_or_default() {
            _ if *passed => format!("<system-out>{}</system-out>", escape(detail)),
            first => format!("<failure message=\"{}\">{}</failure>", escape(first), escape(detail)),
        };
        format!("  <testcase classname=\"{stage}\" name=\"{}\">{body}</testcase>\n", escape(name))
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\">\n{}</testsuite>\n",
        escape(suite),
        checks.len(),
        checks.iter().filter(|check| !check.passed).count(),
        checks.iter().map(case).collect::<String>(),
    )
}

/// Escapes text for XML, and drops control characters, which XML cannot hold even when escaped.
fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n', "");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
