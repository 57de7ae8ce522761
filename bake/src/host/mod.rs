//! The machine that kbake runs on: its environment variables, apt settings, programs, memory and
//! disk.

mod apt;
pub(crate) mod command;
mod environment;
mod files;
mod machine;
mod terminal;

pub(crate) use self::apt::{AptSource, apt_files, apt_sources};
pub(crate) use self::command::HostCommand;
pub(crate) use self::environment::{Environment, KUBERNETES_SITE};
pub(crate) use self::files::{
    LONG_PATH_HINT, SparseWriter, XattrReader, has_data, has_holes, is_zero, path_of_open,
};
pub(crate) use self::machine::{available_memory, find_program, free_space, is_disk_full};
pub(crate) use self::terminal::{Terminal, standard_streams};
