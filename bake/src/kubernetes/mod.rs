//! A Kubernetes release: finding it, opening it, and what its version asks of a node.

mod contents;
mod elf;
pub(crate) mod end_of_life;
pub(crate) mod official;
mod probe;
mod queries;
mod release;
pub(crate) mod runtime;
mod source;
mod spec;
pub(crate) mod upstream;
mod version;
pub(crate) mod version_rules;

pub(crate) use self::contents::{Contents, ProgramSet};
pub(crate) use self::elf::check_executable;
pub(crate) use self::queries::resolve;
pub use self::queries::{ResolvedKubernetes, kubeadm_images, resolve_kubernetes};
pub(crate) use self::release::{Release, ReleaseRequest, is_pause, listed_images};
pub use self::source::SourceCode;
pub(crate) use self::source::{Documents, documents};
pub(crate) use self::spec::Spec;
pub(crate) use self::version::Version;
