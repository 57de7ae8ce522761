//! What holds for any manifest, checked on generated ones with a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{guaranteed, run, to_registry};
use crate::{Mapping, Overrides, ResourcePolicy, Syntax, TextFile, Values};

#[derive(Debug, Clone)]
enum Tree {
    Text(&'static str),
    List(Vec<Tree>),
    Map(Vec<(&'static str, Tree)>),
}

/// Writes a tree with a style drawn for each node.
struct Writer {
    choices: std::iter::Cycle<std::vec::IntoIter<u8>>,
    step: usize,
}

impl Writer {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[usize::from(self.choices.next().unwrap()) % options.len()]
    }

    fn flow(&mut self, tree: &Tree, indent: usize) -> String {
        let gap = if self.pick(&[false, false, true]) {
            format!("\n{:indent$} ", "")
        } else {
            " ".into()
        };
        let quote = self.pick(&["", "\"", "'"]);
        let join = |parts: Vec<String>| parts.join(&format!(",{gap}"));
        match tree {
            Tree::Text(text) => format!("{quote}{text}{quote}"),
            Tree::List(items) => {
                format!("[{}]", join(items.iter().map(|item| self.flow(item, indent)).collect()))
            }
            Tree::Map(entries) => {
                let entry = |(key, value): &(&str, Tree)| {
                    format!("{quote}{key}{quote}: {}", self.flow(value, indent))
                };
                format!("{{{gap}{}{gap}}}", join(entries.iter().map(entry).collect()))
            }
        }
    }

    /// What follows a key's colon or an item's dash.
    fn block(&mut self, tree: &Tree, indent: usize) -> String {
        let (note, inner) = (self.pick(&["", "", " # note"]), indent + self.step);
        let children: Vec<_> = match tree {
            Tree::List(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
            Tree::Map(entries) => {
                entries.iter().map(|(key, value)| (format!("{key}:"), value)).collect()
            }
            Tree::Text(_) => Vec::new(),
        };
        if children.is_empty() || self.pick(&[false, false, false, true]) {
            return format!(" {}{note}\n", self.flow(tree, inner));
        }
        let line = |(lead, child): (String, &Tree)| {
            format!("{:indent$}{lead}{}", "", self.block(child, inner))
        };
        format!("{note}\n{}", children.into_iter().map(line).collect::<String>())
    }
}

fn text(options: &'static [&'static str]) -> impl Strategy<Value = Tree> {
    select(options).prop_map(Tree::Text)
}

/// A mapping with some of `entries`, in any order.
fn some_of(entries: Vec<(&'static str, BoxedStrategy<Tree>)>) -> impl Strategy<Value = Tree> {
    let optional = |(key, value)| proptest::option::weighted(0.7, (Just(key), value));
    let entries: Vec<_> = entries.into_iter().map(optional).collect();
    entries.prop_shuffle().prop_map(|entries| Tree::Map(entries.into_iter().flatten().collect()))
}

fn container() -> impl Strategy<Value = Tree> {
    let amounts = |cpu, memory| {
        some_of(vec![("cpu", text(cpu).boxed()), ("memory", text(memory).boxed())]).boxed()
    };
    let limits = amounts(&["0.5", "2"], &["1Gi", "2e9"]);
    let requests = amounts(&["100m", "0.5"], &["64Mi", "1024Mi"]);
    let words = text(&["--a=ghcr.io/x/y:2", "é 🕓 gcr.io/x/z", "https://example.com/a", "-v"]);
    some_of(vec![
        ("name", text(&["a"]).boxed()),
        (
            "image",
            text(&["busybox", "calico/node:v3", "k8s.gcr.io/pause:3", "a.example:1/b", "r.io/c"])
                .boxed(),
        ),
        ("args", vec(words, 0..3).prop_map(Tree::List).boxed()),
        ("resources", some_of(vec![("limits", limits), ("requests", requests)]).boxed()),
    ])
}

prop_compose! {
    fn manifest()(
        documents in vec(vec(container(), 0..3), 1..3),
        choices in vec(any::<u8>(), 61),
        step in 1..5usize,
        line_break in select(&["\n", "\r\n"][..]),
        final_break: bool,
    ) -> String {
        let mut writer = Writer { choices: choices.into_iter().cycle(), step };
        let document = |containers| format!("---{}", writer.block(&Tree::Map(vec![("containers", Tree::List(containers))]), 0));
        let text: String = documents.into_iter().map(document).collect();
        text[..text.len() - usize::from(!final_break)].replace('\n', line_break)
    }
}

prop_compose! {
    /// A manifest with stray syntax in it.
    fn damaged()(mut text in manifest(), wounds in vec((any::<Index>(), select(SYNTAX), 0..4usize), 1..4)) -> String {
        for (at, syntax, length) in wounds {
            let start = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start + length), syntax);
        }
        text
    }
}

const SYNTAX: &[&str] = &[
    "",
    "\n",
    "\r",
    "\t",
    ": ",
    "? ",
    "- ",
    ",",
    "#",
    "'",
    "\"",
    "\\",
    "\\u00e9",
    "{",
    "}",
    "[",
    "]",
    " &a ",
    " *a ",
    "<<: ",
    "!!str ",
    " |\n",
    " >-\n",
    "\n---\n",
    "\n...\n",
    "{{",
    "}}",
    "{% set a = ",
    "%}",
    "$",
    "$A",
    "__PILLAR__",
    "__PILLAR__A__",
    "é",
    "\u{feff}",
    "\u{a0}",
    "\u{85}",
    "/",
    ":",
    "@",
    "image: ",
];

/// Resources for a file to give. No request of a generated container is above these limits.
const GIVEN: &[&str] = &[
    "{limits: {cpu: 2}}",
    "{limits: {memory: 2e9}}",
    "{limits: {cpu: 4, memory: 4Gi}, requests: {cpu: 50m}}",
    "{requests: {memory: 32Mi}}",
];

fn policy(flags: [bool; 3]) -> ResourcePolicy {
    ResourcePolicy {
        drop_cpu_limits: flags[0],
        memory_limit: guaranteed().memory_limit.filter(|_| flags[1]),
        requests_match_limits: flags[2],
        overrides: None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_edit_gives_the_same_bytes(text in manifest(), bom in select(&["", "\u{feff}"][..])) {
        let bytes = format!("{bom}{text}").into_bytes();
        let source = TextFile::read("in.yaml", &bytes[..]).unwrap();
        let edited = crate::edit(&[source], &Mapping::default(), &ResourcePolicy::default()).unwrap();
        prop_assert_eq!(edited.manifests[0].bytes(), bytes);
    }

    #[test]
    fn an_edit_is_complete_idempotent_and_keeps_comments(text in manifest(), flags: [bool; 3]) {
        let policy = policy(flags);
        let edit = |text: &str| run(text, &to_registry("r.io"), &policy).unwrap().manifests[0].text().to_owned();
        let once = edit(&text);
        prop_assert_eq!(&edit(&once), &once);
        prop_assert!(["gcr.io", "ghcr.io", "a.example"].iter().all(|host| !once.contains(host)));
        prop_assert_eq!(once.matches("# note").count(), text.matches("# note").count());
        prop_assert_eq!(once.ends_with('\n'), text.ends_with('\n'));
        prop_assert!(!text.contains('\r') || !once.replace("\r\n", "").contains(['\r', '\n']));
    }

    #[test]
    fn an_edit_with_a_resources_file_is_idempotent(text in manifest(), flags: [bool; 3], given in select(GIVEN)) {
        let file = TextFile::new("sizes.yaml", format!("'': {{a: {given}}}"));
        let policy = ResourcePolicy { overrides: Some(Overrides::new(file).unwrap()), ..policy(flags) };
        let edit = |text: &str| run(text, &Mapping::default(), &policy).unwrap().manifests[0].text().to_owned();
        // The file must match a container.
        let once = edit(&format!("containers: [{{name: a, image: a}}]\n{text}"));
        prop_assert_eq!(&edit(&once), &once);
    }

    #[test]
    fn no_input_panics_and_what_is_accepted_is_stable(text in damaged()) {
        if let Ok(once) = run(&text, &to_registry("r.io"), &guaranteed()) {
            let twice = run(once.manifests[0].text(), &to_registry("r.io"), &guaranteed()).unwrap();
            prop_assert_eq!(twice.manifests[0].text(), once.manifests[0].text());
        }
        let mut values = Values::default();
        values.set("pillar.a=b c").unwrap();
        let source = TextFile::new("in.yaml", &text);
        _ = (values.add_pillar(&source), Overrides::new(source.clone()));
        for syntax in [Syntax::Jinja, Syntax::Pillar, Syntax::Env] {
            _ = syntax.render(&source, &values);
        }
    }
}
