//! `kbake completions`, read by a real bash and a real groff.

use crate::images::rig::shell;
use crate::support::{Run, folder, kbake, write};

#[test]
fn bash_completes_commands_flags_and_values() {
    let folder = folder();
    write(folder.path().join("script"), kbake().args(["completions", "bash"]).succeeds());
    let complete = |line: &str| {
        let script = format!(
            r#"set +eu; source ./script; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _kbake kbake "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; printf %s "${{COMPREPLY[*]}}""#
        );
        shell(folder.path(), &script)
    };
    assert_eq!(complete("kbake doc"), "doctor");
    assert_eq!(complete("kbake image --kuber"), "--kubernetes");
    assert_eq!(complete("kbake verify --firmware u"), "uefi");
    kbake().args(["completions", "csh"]).fails(2, &["bash", "zsh"]);
    kbake().arg("completions").fails(2, &["SHELL"]);
}

#[test]
fn every_man_page_renders_cleanly_with_its_examples() {
    let folder = folder();
    kbake().args(["completions", "--man-pages", "man1"]).current_dir(&folder).succeeds();
    let warnings = "for page in man1/*; do groff -man -k -Tutf8 -ww -z $page 2>&1; done";
    assert_eq!(shell(folder.path(), warnings), "");
    let page = shell(folder.path(), "groff -man -k -Tascii -P-cbou man1/kbake-diff.1");
    let lines: Vec<_> = page.lines().map(str::trim).collect();
    for line in ["--no-files", "EXAMPLES", "kbake diff out/old out/node"] {
        assert!(lines.contains(&line), "no {line:?} in:\n{page}");
    }
    kbake().args(["completions", "--man-pages", "/dev/null/a"]).fails(2, &["/dev/null/a"]);
}
