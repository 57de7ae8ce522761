//! What an earlier kbake stored for a release. The files are never rewritten.

use super::{Project, states};

/// The lock is a real one, cut down to one entry of each kind. Its build is its digest, so it is
/// refused unless all of it is read.
#[test]
fn a_lock_and_a_receipt_of_format_1_are_followed() {
    let project = Project::new(include_str!("format-1/kbake.toml"));
    project.write("release.lock", include_str!("format-1/release.lock"));
    let folder = format!("releases/v1.32.3/{}", project.build());
    project.write(&format!("{folder}/receipts/files.json"), include_str!("format-1/receipt.json"));
    project.write(&format!("{folder}/files/notes.txt"), "notes\n");
    project.write("notes.txt", "notes\n");
    assert_eq!(states(&mut project.release(&["--only=files"]), 0), ["files present"]);
}
