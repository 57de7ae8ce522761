//! The user data and network configurations in the folder `forms`, as the provisioners write them.

use std::path::{Path, PathBuf};

/// How the templates of most of Cluster API's providers name the node, and how Google's does.
pub(super) const FROM_META_DATA: &str = "ds.meta_data.local_hostname";
pub(super) const SHORT_FROM_META_DATA: &str = "ds.meta_data.local_hostname.split('.')[0]";

pub(super) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kbake/provisioners").join(name)
}

/// A form, with each `@KEY@` replaced by its value.
pub(super) fn form(name: &str, values: &[(&str, &str)]) -> String {
    let text = fs_err::read_to_string(path("forms").join(name)).unwrap();
    values.iter().fold(text, |text, (key, value)| text.replace(&format!("@{key}@"), value))
}

/// The cloud-config that joins the cluster whose CA has `ca_hash`. `node_name` is a Jinja expression.
pub(super) fn join(node_name: &str, ca_hash: &str) -> String {
    form("join.yaml", &[("NODE_NAME", node_name), ("CA_HASH", ca_hash)])
}

/// The user data that fetches the real one from `store`, which has it in as many `chunks`.
pub(super) fn fetch_secret(store: &str, chunks: usize, endpoint: &str) -> String {
    let last_chunk = (chunks - 1).to_string();
    let values = [("STORE", store), ("LAST_CHUNK", &last_chunk), ("ENDPOINT", endpoint)];
    form("aws-user-data.txt", &[("HOOK", &form("aws-hook.sh", &values))])
}
