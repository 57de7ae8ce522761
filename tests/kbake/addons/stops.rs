//! A run that is stopped, or whose input changes under it.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{POD, addons, folder_of, names, read};
use crate::support::process::{kill_when, wait_for};
use crate::support::{Run, folder, kbake, write};

/// Starts `command`, and returns once it is reading standard input, which stays open.
fn reading(command: &mut Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let more_than_a_pipe_holds = "#\n".repeat(1 << 20);
    child.stdin.as_ref().unwrap().write_all(more_than_a_pipe_holds.as_bytes()).unwrap();
    assert_eq!(child.try_wait().unwrap(), None);
    child
}

#[test]
fn a_file_that_is_saved_during_the_run_is_not_replaced() {
    let folder = folder_of(&[("a.yaml", POD)]);
    let child = reading(&mut addons(&folder, "a.yaml - --registry r.io --output ."));
    write(folder.path().join("a.yaml"), "an: edit");
    let said = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("a.yaml has changed since it was read"), "{said}");
    assert_eq!((names(&folder), &*read(&folder, "a.yaml")), (vec!["a.yaml".into()], "an: edit"));
}

#[test]
fn a_signal_ends_a_command_that_waits_for_its_input() {
    for command in ["addons", "mirror"] {
        let mut child = reading(kbake().args([command, "-", "--registry", "127.0.0.1:9"]));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        wait_for("it to stop", 60, || child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }
}

#[test]
fn drafts_go_at_a_signal_and_after_a_kill_with_the_next_run() {
    let folder = folder();
    (0..3000).for_each(|number| drop(write(folder.path().join(format!("{number}.yaml")), POD)));
    let run = || addons(&folder, ". --registry r.io --in-place");
    let has_drafts = || {
        let mut entries = folder.path().read_dir().unwrap().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with(".kbake-"))
    };

    let mut child = run().spawn().unwrap();
    wait_for("a draft", 120, has_drafts);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!((child.wait().unwrap().code(), has_drafts()), (Some(143), false));

    kill_when(&mut run(), has_drafts);
    assert!(has_drafts() && read(&folder, "0.yaml") == POD);
    run().succeeds();
    assert!(!has_drafts());
}
