//! Calls that are refused before the image is looked at.

use super::rig::Chain;
use crate::support::Run;

#[test]
fn a_wrong_option_or_addon_is_refused_with_its_cause() {
    let chain = Chain::new("kubernetes");
    chain.write("template.yaml.in", "kind: {{ kind }}");
    chain.write("broken.yaml", "kind: Pod\nspec: [\n");
    chain.write("empty.yaml", "# Nothing yet.\r\n\r\n---\r\n");
    chain.write("blank.yaml", "kind: Pod\nspec:\n  containers:\n  - image: REPLACE_ME\n");
    chain.write("folder/notes.txt", "");
    for (option, phrases) in [
        ("--nodes=1", &["expected 2 to 8"][..]),
        ("--nodes=300", &["expected 2 to 8"]),
        ("--addon=absent.yaml", &["absent.yaml"]),
        ("--addon=template.yaml.in", &["template.yaml.in:1"]),
        ("--addon=broken.yaml", &["broken.yaml:"]),
        ("--addon=empty.yaml", &["empty.yaml holds no object"]),
        // It is only a warning, and the run goes on to the image, which is not there.
        (
            "--addon=blank.yaml",
            &["blank.yaml:4: the cluster gets no image for REPLACE_ME", "image.json"],
        ),
        ("--addon=folder", &["folder holds no manifest"]),
    ] {
        chain.verify(&[option]).fails(2, phrases);
    }
    for option in ["--nodes=2", "--addon=a", "--images=a"] {
        chain.kbake(&["verify", "node", option]).fails(2, &["required", "--cluster"]);
    }
}
