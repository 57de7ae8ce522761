//! Reads the toolchain and modules that Go has recorded in a program since Go 1.13, which is what
//! `go version -m` prints.

use std::path::Path;

use anyhow::Result;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ReadCache};
use serde::{Deserialize, Serialize};

const SECTION: &str = ".go.buildinfo";
const MAGIC: &[u8] = b"\xff Go buildinf:";
const HEADER_SIZE: usize = 32;
/// The header's flag for strings that follow it, as since Go 1.18. Before, it had pointers to them.
const INLINE_STRINGS: u8 = 2;
/// The length of the marker that stands before and after the list of modules.
const MARKER_SIZE: usize = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct GoProgram {
    /// Its path in the image.
    pub(crate) path: String,
    pub(crate) size: u64,
    /// The version of Go, such as `1.24.4`. That is also the version of the standard library.
    pub(crate) toolchain: String,
    /// Debian builds without modules, so its programs have neither this nor dependencies.
    pub(crate) main: Option<GoModule>,
    pub(crate) dependencies: Vec<GoModule>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct GoModule {
    pub(crate) path: String,
    /// `None` for a module that was built from a working copy.
    pub(crate) version: Option<String>,
}

impl GoProgram {
    /// Reads the host's `file`, which is at `path` in the image. `None` if it is no Go program.
    pub(super) fn read(file: &Path, path: &str, size: u64) -> Result<Option<Self>> {
        let file = ReadCache::new(fs_err::File::open(file)?.into_file());
        let Some((toolchain, modules)) = read_build_info(&file) else { return Ok(None) };
        Ok(Some(Self { path: path.to_owned(), size, ..Self::parse(&toolchain, &modules) }))
    }

    fn parse(toolchain: &str, modules: &str) -> Self {
        // Experiments follow the version, as in `go1.23.6 X:boringcrypto`.
        let toolchain = toolchain.trim_start_matches("go").split([' ', '-']).next();
        let mut program = Self { toolchain: toolchain.unwrap_or("").to_owned(), ..Self::default() };
        let mut linker_flags = "";
        for line in modules.lines() {
            match Vec::from_iter(line.split('\t'))[..] {
                ["mod", path, version, ..] => program.main = Some(GoModule::new(path, version)),
                ["dep", path, version, ..] => {
                    program.dependencies.push(GoModule::new(path, version))
                }
                ["=>", path, version, ..] => {
                    if let Some(replaced) = program.dependencies.last_mut() {
                        // A module that is replaced by a folder keeps its name.
                        let is_folder = path.starts_with(['.', '/']);
                        *replaced =
                            GoModule::new(if is_folder { &replaced.path } else { path }, version);
                    }
                }
                ["build", setting] if setting.starts_with("-ldflags=") => linker_flags = setting,
                _ => {}
            }
        }
        if let Some(main) = program.main.as_mut().filter(|main| !main.is_release()) {
            main.version = version_in_flags(linker_flags, &main.path).or(main.version.take());
        }
        program
    }
}

impl GoModule {
    fn new(path: &str, version: &str) -> Self {
        let version = version.starts_with('v').then(|| version.to_owned());
        Self { path: path.to_owned(), version }
    }

    /// Whether the version names a release. Go makes up one at v0.0.0 for a commit without a tag.
    pub(crate) fn is_release(&self) -> bool {
        self.version.as_ref().is_some_and(|version| !version.starts_with("v0.0.0-"))
    }
}

/// The version that a build gave its program with a flag such as `-X main.version=1.2.3`. A variable
/// of the main `module` is preferred to one of a library.
fn version_in_flags(flags: &str, module: &str) -> Option<String> {
    let assignments = flags.split([' ', '\'', '"']).filter_map(|word| word.rsplit_once('='));
    let versions = assignments.filter_map(|(variable, value)| {
        let name = variable.rsplit('.').next()?.to_lowercase();
        let version = semver::Version::parse(value.trim_start_matches('v')).ok()?;
        let is_own = variable.starts_with("main.") || variable.starts_with(module);
        ["version", "gitversion", "buildversion"].contains(&&*name).then_some((is_own, version))
    });
    versions.min_by_key(|(is_own, _)| !is_own).map(|(_, version)| format!("v{version}"))
}

/// The version of Go and the list of modules. Both of kbake's architectures are 64-bit and
/// little-endian, so no other program is read.
fn read_build_info(file: &ReadCache<std::fs::File>) -> Option<(String, String)> {
    let elf = ElfFile64::<Endianness, _>::parse(file).ok()?;
    let section = elf.section_by_name(SECTION)?.data().ok()?;
    let (header, mut rest) = section.split_at_checked(HEADER_SIZE)?;
    let [_, flags, pointers @ ..] = header.strip_prefix(MAGIC)? else { return None };

    let memory = |address, size| {
        elf.sections().find_map(|section| section.data_range(address, size).ok().flatten())
    };
    // A Go string is the address of its bytes, followed by their count.
    let follow = |pointer: &[u8]| {
        let string = memory(word(pointer)?, 16)?;
        memory(word(string)?, word(&string[8..])?)
    };
    let (toolchain, modules) = if flags & INLINE_STRINGS == 0 {
        (follow(pointers)?, follow(&pointers[8..]).unwrap_or_default())
    } else {
        (take_string(&mut rest)?, take_string(&mut rest)?)
    };
    let modules = modules.get(MARKER_SIZE..modules.len().saturating_sub(MARKER_SIZE));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some((text(toolchain), text(modules.unwrap_or_default())))
}

fn word(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}

/// Takes a string whose length stands before it, in groups of seven bits with the lowest first.
fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let last_group = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    let groups = bytes.split_off(..=last_group)?;
    let length = groups.iter().rfold(0, |length, byte| (length << 7) | usize::from(byte & 0x7f));
    bytes.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_stands_for_its_module() {
        let modules = "path\ta/cmd\nmod\ta\tv1.0.0\t\ndep\tb\tv1.1.0\th1:x\n\
            dep\tc\tv1.2.0\n=>\tfork/c\tv1.3.0\th1:y\ndep\td\tv0.0.0\n=>\t./staging/d\t(devel)\t\n";
        let program = GoProgram::parse("go1.23.6 X:boringcrypto", modules);
        assert_eq!(program.toolchain, "1.23.6");
        let expected = [("b", "v1.1.0"), ("fork/c", "v1.3.0"), ("d", "")];
        assert_eq!(program.dependencies, expected.map(|(path, it)| GoModule::new(path, it)));
    }

    #[test]
    fn a_working_copy_gets_its_version_from_the_linkers_flags() {
        let cases = [
            ("(devel)", "-X lib/v.Version=9.0.0 -X 'a/version.Version=v2.1.0'", Some("v2.1.0")),
            ("v0.0.0-20250101-abc", "-s -X main.version=1.2.3", Some("v1.2.3")),
            ("v1.0.0", "-X main.version=1.2.3", Some("v1.0.0")),
            ("(devel)", "-X main.goVersion=1.2.3 -X main.version=dev", None),
        ];
        for (recorded, flags, expected) in cases {
            let modules = format!("mod\ta\t{recorded}\t\nbuild\t-ldflags=\"{flags}\"\n");
            let main = GoProgram::parse("go1.24", &modules).main.unwrap();
            assert_eq!(main.version.as_deref(), expected, "{flags}");
        }
    }
}
