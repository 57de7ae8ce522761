//! A bake that fails, is stopped or is killed leaves nothing behind and nothing changed.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::trixie::{IMAGE, bake};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{folder, shell, write};
use crate::support::process::wait_for;
use crate::support::{Run, scratch};

/// The files of `folder`, by name, inode and time.
fn listing(folder: &Path) -> String {
    shell(folder, "find . -maxdepth 1 -type f -printf '%p %i %T@\\n' | sort")
}

fn any_process_has(word: &str) -> bool {
    let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes.any(|it| {
        std::fs::read_to_string(it.path().join("cmdline")).is_ok_and(|line| line.contains(word))
    })
}

#[test]
fn an_earlier_image_outlives_a_failure_ctrl_c_and_kill_and_the_next_runs_work() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let folder = folder();
    let (path, output) = (folder.path(), folder.path().join("out"));
    baked.shell(&format!("cp -r . '{}'", output.display()));
    write(output.join("notes.txt"), "the user's");
    let before = listing(&output);

    let failing = write(path.join("failing"), "seq 100\necho the last words >&2\nexit 3");
    let stderr = bake(&output)
        .arg("--run")
        .arg(failing)
        .fails(1, &["failing", "exit status: 3", "99\n", "the last words"]);
    assert!(!stderr.contains(" 50\n"), "{stderr}");
    assert_eq!((listing(&output), output.join(".kbake-draft").exists()), (before.clone(), false));

    let nap = format!("9{}.5", std::process::id());
    let hanging = write(path.join("hanging"), format!("setsid sleep {nap} & sleep {nap}"));
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut child =
            bake(&output).arg("--run").arg(&hanging).stderr(Stdio::null()).spawn().unwrap();
        wait_for("the script", 300, || any_process_has(&nap));
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        wait_for("the script to end", 30, || !any_process_has(&nap));
        assert!(
            !fs_err::read_to_string("/proc/mounts").unwrap().contains(scratch().to_str().unwrap())
        );
        assert_eq!(listing(&output), before);
    }

    // Two at once, on one cache, the second as sudo would start it.
    let other = path.join("new/out");
    std::thread::scope(|scope| {
        scope.spawn(|| bake(&output).arg("--no-source").succeeds());
        bake(&other)
            .arg("--no-source")
            .env("SUDO_UID", "54321")
            .env("SUDO_GID", "54321")
            .succeeds();
    });
    let (first, second) = (Baked::open(&output), Baked::open(&other));
    assert_ne!(first.image, baked.image);
    assert_eq!(first.image, second.image);
    assert_eq!(
        first.shell("ls -A | grep -v -e json -e raw -e SUMS -e lock; cat notes.txt"),
        "notes.txt\nthe user's"
    );
    let motd = first.read("/etc/motd");
    assert!(
        motd.contains("1.32.3") && !motd.contains("src") && first.image.kubernetes.source.is_none()
    );
    if rustix::process::geteuid().is_root() {
        assert_eq!(shell(path, "find new ! -uid 54321"), "");
    }
}

#[test]
fn an_overlay_that_is_saved_during_the_bake_fails_it() {
    let (_turn, _baked, folder) = (turn(), &*IMAGE, folder());
    let path = folder.path();
    let note = write(path.join("site/etc/note"), "as it was pinned");
    shell(path, "mkfifo script");
    // Scripts are read after overlays, and this one not until the file has changed.
    let script = path.join("script");
    let editor = std::thread::spawn(move || {
        let mut pipe = std::fs::File::options().write(true).open(script).unwrap();
        write(note, "as it was saved");
        pipe.write_all(b"true").unwrap();
    });
    let mut command = bake(&path.join("out"));
    command.arg("--overlay").arg(path.join("site")).arg("--run").arg(path.join("script"));
    command.fails(1, &["site/etc/note has changed since the bake began"]);
    editor.join().unwrap();
    assert!(!path.join("out").exists());
}
