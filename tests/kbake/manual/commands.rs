//! Finds the calls of kbake that its help and its docs show. The binary's own tests use this too.

use std::path::Path;
use std::process::Command;

/// One call, as a shell would hand it to kbake.
#[derive(Debug)]
pub(crate) struct Example {
    /// The page or the help that shows it.
    pub(crate) place: String,
    pub(crate) arguments: Vec<String>,
}

/// The name and text of the README and of each page of the manual.
pub(crate) fn pages() -> Vec<(String, String)> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs_err::read_dir(checkout.join("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".md")).collect();
    names.sort();
    names.insert(0, "README.md".into());
    let read = |name: String| fs_err::read_to_string(checkout.join(&name)).map(|text| (name, text));
    names.into_iter().map(read).collect::<Result<_, _>>().unwrap()
}

/// The calls in the docs' shell blocks.
pub(crate) fn in_docs() -> Vec<Example> {
    let mut examples = Vec::new();
    for (name, text) in pages() {
        let blocks = text.split("```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'));
        for (_, script) in blocks.filter(|(language, _)| ["sh", "bash", ""].contains(language)) {
            examples.extend(in_script(&name, script));
        }
    }
    examples
}

/// The examples of the command at `path` and of all below it, each of which must have one.
pub(crate) fn in_help(path: &[&str], help: &impl Fn(&[&str]) -> String) -> Vec<Example> {
    let (text, name) = (help(path), [&["kbake"], path, &["--help"]].concat().join(" "));
    let after = |heading| text.split_once(heading).map_or("", |(_, rest)| rest);
    let mut examples = in_script(&name, after("\nExample"));
    let is_own = |example: &Example| path.iter().eq(example.arguments.iter().take(path.len()));
    assert!(examples.iter().any(is_own), "{name} has no example");

    let rows = after("\nCommands:\n").lines().take_while(|line| !line.is_empty());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    for below in names.filter(|name| !["", "help"].contains(name)) {
        examples.extend(in_help(&[path, &[below]].concat(), help));
    }
    examples
}

fn in_script(place: &str, script: &str) -> Vec<Example> {
    let script = script.replace("\\\n", " ");
    let separators = [" | ", " && ", " || ", "; ", " > ", " >> ", " < ", " # "];
    let script = separators.iter().fold(script, |text, it| text.replace(it, "\n"));
    let (mut variables, mut examples) = (String::new(), Vec::new());
    for line in script.lines().map(str::trim) {
        let is_prefix = |word: &&str| word.contains('=') || *word == "sudo";
        let mut words = line.split(' ').skip_while(is_prefix);
        match words.next() {
            None => variables += &format!("{line}\n"),
            Some("kbake") => {
                let arguments = expand(&variables, &words.collect::<Vec<_>>().join(" "));
                examples.push(Example { place: place.to_owned(), arguments });
            }
            Some(_) => {}
        }
    }
    examples
}

/// Splits a line into words with a restricted bash. With no `PATH`, that can run no program and
/// write no file.
fn expand(variables: &str, words: &str) -> Vec<String> {
    let mut bash = Command::new("/bin/bash");
    bash.args(["-rfuec", &format!("{variables}printf '%s\\0' {words}")]).env("PATH", "/nowhere");
    let output = bash.output().unwrap();
    assert!(output.status.success(), "kbake {words}: {output:?}");
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(str::to_owned).collect()
}
