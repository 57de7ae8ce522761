//! The fast reader against the full parser.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::yaml::agreement::agrees;
use crate::yaml::pieces;

#[test]
fn it_agrees_on_any_lines_that_it_takes() {
    const CASES: u32 = 20_000;
    let leads = select(
        &[
            "a: ", "a: ", "b: ", "- ", "- ", "- c: ", "- - ", "'d e': ", "\"f\":", "g:", "-", "",
            "", "",
        ][..],
    );
    let words = select(
        &[
            "",
            "",
            "",
            "x",
            "x",
            "y z",
            "é\u{2028}",
            "1:2",
            "a#b",
            " # c",
            "#",
            " ",
            "|",
            "|-",
            "|+",
            ">",
            "[]",
            "[x, 'y']",
            "[\"z\",-x ]",
            "[",
            "{}",
            "'",
            "'",
            "''",
            "\"",
            "\"",
            "\\n",
            "\\\"",
            "\\",
            "-x",
            "- ",
            ":",
            ": ",
            "? ",
            "---",
            "...",
            "%",
            "&a",
            "*a",
            "!",
            ",",
            "]",
            "~",
            "<<",
            "\t",
            "\u{a0}",
            "\u{85}",
            "\u{feff}",
            "\r",
        ][..],
    );
    let line = (select(&[0, 0, 0, 1, 2, 2, 4, 10][..]), leads, vec(words, 0..3));
    let start = select(
        &["", "k:\n", "---\nk: v\n", "k: |\n  v\n", "- k: |-\n    v\n", "k: 'v\n", "k: \"v\n"][..],
    );
    let texts = (start, vec(line, 1..4), select(&["", "\n", "\n\n", "'\n", "\"\n"][..])).prop_map(
        |(start, lines, end)| {
            let lines: Vec<_> = lines
                .iter()
                .map(|(indent, lead, words)| format!("{:indent$}{lead}{}", "", words.concat()))
                .collect();
            format!("{start}{}{end}", lines.join("\n"))
        },
    );
    let config = ProptestConfig {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let answered = std::cell::Cell::new(0);
    let check = |text: String| {
        answered.set(answered.get() + u32::from(agrees(&text)));
        Ok(())
    };
    TestRunner::new(config).run(&texts, check).unwrap();
    assert!(answered.get() > CASES / 20, "it took only {}", answered.get());
}

#[test]
#[expect(clippy::print_stderr)]
fn it_takes_most_of_real_manifests_and_agrees_on_them() {
    let Ok(files) =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/addons/plain"))
    else {
        return eprintln!("skipped: ../shared/data/addons is not there");
    };
    let (mut taken, mut all) = (0, 0);
    for text in files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()) {
        all += text.len();
        taken += pieces(&text)
            .into_iter()
            .filter(|piece| agrees(&text[piece.clone()]))
            .map(|piece| piece.len())
            .sum::<usize>();
    }
    assert!(taken > all * 8 / 10, "it took {taken} of {all} bytes");
}
