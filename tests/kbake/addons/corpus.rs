//! Real manifests, against a list of their references that was made apart from kbake.

use super::{GUARANTEED, addons, names, read};
use crate::support::{Run, shared_data};

const REGISTRY: &str = "m.example:5000";

/// The default layout, said again without kbake's code.
fn renamed(reference: &str) -> String {
    let roots = ["gcr.io/google_containers/", "gcr.io/google-containers/"];
    let path = match (
        roots.iter().find_map(|root| reference.strip_prefix(root)),
        reference.split_once('/'),
    ) {
        (Some(path), _) => path.to_owned(),
        (None, Some((host, path))) if host.contains('.') => path.to_owned(),
        (None, Some(_)) => reference.to_owned(),
        (None, None) => format!("library/{reference}"),
    };
    format!("{REGISTRY}/{path}")
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_listed_reference_moves_and_no_other_byte_on_shared_data() {
    let data = shared_data("addons");
    let output = tempfile::tempdir().unwrap();
    let mut run = addons(&data, &format!("plain --registry {REGISTRY} --output"));
    let (_, stderr) = run.arg(output.path()).exits(0);
    let list = read(&data, "references.tsv");
    let rows: Vec<Vec<_>> = list.lines().skip(1).map(|row| row.split('\t').collect()).collect();

    assert_eq!(names(&output), names(data.join("plain")));
    for name in names(&output) {
        // The list is in each file's order, so undoing the moves in turn must give the original.
        let mut text = read(&output, &name);
        for row in rows.iter().filter(|row| row[0] == name) {
            let (reference, new) = (row[3], renamed(row[3]));
            let evidence =
                if row[4] == "yes" { text.contains(&new) } else { stderr.contains(reference) };
            assert!(evidence, "{name}: {reference} was neither moved nor reported");
            text = text.replacen(&new, reference, 1);
        }
        assert!(text == read(data.join("plain"), &name), "{name} has other changes");
    }
    addons(&output, &format!(". --registry {REGISTRY} --check")).succeeds();
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_cases_come_out_byte_for_byte_on_shared_data() {
    let cases = shared_data("addons/cases");
    let all = names(&cases);
    let all: Vec<_> = all.iter().filter_map(|name| name.strip_suffix(".in.yaml")).collect();
    assert!(!all.is_empty());
    for case in all {
        let options =
            if matches!(case, "drop-cpu" | "request-above-default") { GUARANTEED } else { "" };
        let output =
            addons(&cases, &format!("{case}.in.yaml --registry {REGISTRY} {options}")).succeeds();
        assert_eq!(output, read(&cases, &format!("{case}.out.yaml")));
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn fluentd_gets_the_limits_that_kubernetes_gave_it_on_shared_data() {
    let plain = shared_data("addons/plain");
    for name in ["fluentd-es", "fluentd-gcp"] {
        let output = addons(&plain, &format!("{name}.before.yaml {GUARANTEED}")).succeeds();
        assert_eq!(output, read(&plain, &format!("{name}.after.yaml")));
    }
    let output = tempfile::tempdir().unwrap();
    addons(&plain, &format!(". {GUARANTEED} --output")).arg(output.path()).succeeds();
    addons(&output, &format!(". {GUARANTEED} --check")).succeeds();
}
