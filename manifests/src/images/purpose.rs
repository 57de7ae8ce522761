//! Recognises references that nothing pulls: push targets, lists in policies, and login addresses.
//!
//! Moving one would change where a build is pushed, what a policy forbids, or who gets a password.

use std::collections::HashMap;

use super::findings::{Reason, Severity};
use super::label::mentions;
use crate::yaml::Node;

/// The API groups of policy engines and image scanners, whose objects match images by name.
const POLICY_GROUPS: &[&str] = &[
    "admissionregistration.k8s.io/",
    "config.openshift.io/",
    "constraints.gatekeeper.sh/",
    "image.toolkit.fluxcd.io/",
    "kyverno.io/",
    "policies.kubewarden.io/",
    "policy.sigstore.dev/",
    "portieris.cloud.ibm.com/",
    "templates.gatekeeper.sh/",
];

/// Words in the names of allow lists and deny lists.
const POLICY_WORDS: &[&str] = &[
    "allow",
    "allowed",
    "banned",
    "blacklist",
    "blocked",
    "blocklist",
    "denied",
    "deny",
    "disallowed",
    "exclude",
    "excluded",
    "exempt",
    "forbidden",
    "ignore",
    "ignored",
    "trusted",
    "whitelist",
];

/// Endings of the names of flags and keys that say where a build goes, as kaniko's `--destination`.
const PUSH_ENDINGS: &[&str] = &["cacherepo", "cacheto", "dest", "destination", "push", "pushto"];
const ADDRESS_ENDINGS: &[&str] = &["chart", "endpoint", "server", "uri", "url"];
const IMAGE_TOOLS: &[&str] =
    &["buildah", "buildctl", "crane", "docker", "nerdctl", "oras", "podman"];
const PUSH_COMMANDS: &[&str] = &["bud", "build", "copy", "cp", "push", "tag"];

/// The keys in the `spec` of kpack's objects that name what it builds.
const KPACK_TARGETS: &[&str] = &["additionalTags", "tag", "tags"];
/// The parameters in which the build tasks of Tekton's catalog take the image to push.
const TEKTON_TARGETS: &[&str] = &["APP_IMAGE", "IMAGE"];

/// How far before a reference its flag and command are looked for. The limit keeps a search linear.
const LONGEST_COMMAND: usize = 400;

const PUSHED: Purpose = Purpose::NotPulled(Severity::Note, Reason::Pushed);
const MAYBE_PUSHED: Purpose = Purpose::NotPulled(Severity::Warning, Reason::Pushed);
const POLICY: Purpose = Purpose::NotPulled(Severity::Warning, Reason::Policy);
const ADDRESS: Purpose = Purpose::NotPulled(Severity::Note, Reason::Url);
const MAYBE_ADDRESS: Purpose = Purpose::NotPulled(Severity::Warning, Reason::Url);
const LOGIN: Purpose = Purpose::NotPulled(Severity::Warning, Reason::Login);

/// What a manifest does with a reference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The cluster pulls it, although it is inside a policy or follows a command such as `build`.
    Pulled,
    NotPulled(Severity, Reason),
}

impl Purpose {
    /// The purpose of the references in the value of the key, flag or variable called `name`.
    pub(super) fn of_name(name: &str) -> Option<Self> {
        // `--helper-image` names what a program runs, but `--target-image` may be what it builds.
        let is_image_flag = name.starts_with("--")
            && name.ends_with("-image")
            && !matches!(name, "--image" | "--target-image");
        let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let ends_with_any =
            |name: &str, endings: &[&str]| endings.iter().any(|end| name.ends_with(end));
        let is_list_of_images =
            ["image", "list", "registr", "repo"].iter().any(|word| name.contains(word));
        let is_policy = |word: &&str| name == *word || is_list_of_images && name.contains(word);
        // `OUTPUT_IMAGE` is likely pushed, but Linkerd pulls a component called `destination`.
        let before_image = name.strip_suffix("image").unwrap_or_default();
        // A name that mentions an image may be of one that is pulled, so the user must hear of it.
        let (pushed, address) =
            if name.contains("image") { (MAYBE_PUSHED, MAYBE_ADDRESS) } else { (PUSHED, ADDRESS) };

        if name.starts_with("relatedimage") {
            // An operator lists the images that it runs in `RELATED_IMAGE_COMPONENT`.
            Some(Self::Pulled)
        } else if matches!(name.as_str(), "generate" | "mutate") {
            // These parts of a policy add containers.
            Some(Self::Pulled)
        } else if POLICY_WORDS.iter().any(is_policy) {
            Some(POLICY)
        } else if ends_with_any(&name, PUSH_ENDINGS) {
            Some(pushed)
        } else if name == "output"
            || ends_with_any(before_image, &["dest", "destination", "output", "push"])
        {
            Some(MAYBE_PUSHED)
        } else if is_image_flag {
            Some(Self::Pulled)
        } else {
            ends_with_any(&name, ADDRESS_ENDINGS).then_some(address)
        }
    }

    /// The purpose of the references inside a mapping or a list, going by its own entries.
    pub(super) fn of_collection(node: &Node<'_>) -> Option<Self> {
        let api_version = node.get_text("apiVersion").unwrap_or_default();
        let mut first_arguments = node.items().iter().take(3).filter_map(Node::text);
        if POLICY_GROUPS.iter().any(|group| api_version.contains(group)) {
            Some(POLICY)
        } else if first_arguments.any(|word| PUSH_COMMANDS.contains(&word)) {
            Some(MAYBE_PUSHED)
        } else {
            holds_login(node).then_some(LOGIN)
        }
    }

    /// The push targets that a build tool's own fields in `node` name, by the offset of each scalar.
    pub(super) fn of_build_fields(node: &Node<'_>) -> HashMap<usize, Self> {
        let certain = kaniko_targets(node).into_iter().chain(kpack_targets(node));
        let doubtful = tekton_targets(node).into_iter().map(|target| (target, MAYBE_PUSHED));
        let targets = certain.map(|target| (target, PUSHED)).chain(doubtful);
        targets.map(|(target, purpose)| (target.resolved().span.start, purpose)).collect()
    }

    /// The purpose of a reference that follows `before` in a script, an argument or a config file.
    pub(super) fn of_preceding_text(before: &str) -> Option<Self> {
        let start = before.ceil_char_boundary(before.len().saturating_sub(LONGEST_COMMAND));
        let joined_lines = before[start..].replace("\\\n", " ");
        let command = joined_lines.rsplit(['\n', ';', '&', '|']).next().unwrap_or_default();
        let words: Vec<_> =
            command.split([' ', '\t', '"', '\'']).filter(|word| !word.is_empty()).collect();

        let is_name =
            |word: &&&str| word.starts_with('-') || word.contains('=') || word.ends_with(':');
        let name = words.last().filter(is_name).and_then(|word| word.split('=').next());
        // After `docker run`, `-d` means something else.
        if name == Some("-d") && words.iter().any(|word| mentions(word, "kaniko")) {
            return Some(PUSHED);
        }
        let from_tool = words.iter().skip_while(|word| !IMAGE_TOOLS.contains(word));
        let pushes = from_tool.take(3).any(|word| PUSH_COMMANDS.contains(word));
        name.and_then(Self::of_name).or(pushes.then_some(MAYBE_PUSHED))
    }

    /// Whether the purpose holds for a reference that `is_field`, or that `has_version`.
    pub(super) fn applies_to(self, is_field: bool, has_version: bool) -> bool {
        match self {
            // A login or a URL names a registry or a repository. An image beside one is still pulled.
            ADDRESS | MAYBE_ADDRESS | LOGIN => !is_field && !has_version,
            // Above an image field, `destination` or `push` is the name of a component.
            PUSHED => !is_field,
            // The rest of a policy's `mutate` holds conditions and text to replace.
            Self::Pulled => is_field || has_version,
            _ => true,
        }
    }
}

/// The values of `-d`, the short form of `--destination`, in a container that runs kaniko.
fn kaniko_targets<'n, 'a>(container: &'n Node<'a>) -> Vec<&'n Node<'a>> {
    let command = container.get_items("command");
    let mut programs = container.get("image").into_iter().chain(command.first());
    if !programs.any(|program| program.text().is_some_and(|text| mentions(text, "kaniko"))) {
        return Vec::new();
    }
    let mut targets = Vec::new();
    let mut previous = "";
    for argument in command.iter().chain(container.get_items("args")) {
        let text = argument.text().unwrap_or_default();
        if previous == "-d" || text.starts_with("-d=") {
            targets.push(argument);
        }
        previous = text;
    }
    targets
}

/// The tags to which an object of kpack pushes.
fn kpack_targets<'n, 'a>(object: &'n Node<'a>) -> Vec<&'n Node<'a>> {
    let is_kpack = object.get_text("apiVersion").is_some_and(|api| api.starts_with("kpack.io/"));
    let Some(spec) = object.get("spec").filter(|_| is_kpack) else { return Vec::new() };
    let cache = spec.get("cache").and_then(|cache| cache.get("registry")?.get("tag"));
    let fields = KPACK_TARGETS.iter().filter_map(|key| spec.get(key)).chain(cache);
    fields.flat_map(|field| field.items().iter().chain([field])).collect()
}

/// The values of those `params` of a Tekton task or run that usually name the image to build.
fn tekton_targets<'n, 'a>(task: &'n Node<'a>) -> Vec<&'n Node<'a>> {
    let is_target = |param: &&Node<'_>| {
        param.get_text("name").is_some_and(|name| TEKTON_TARGETS.contains(&name))
    };
    let params = task.get_items("params").iter().filter(is_target);
    params.filter_map(|param| param.get("value").or(param.get("default"))).collect()
}

/// Whether `node` is a Secret, a mapping with a password, or arguments or variables with a registry's.
fn holds_login(node: &Node<'_>) -> bool {
    let is_secret = |name: &str| mentions(name, "password") || mentions(name, "token");
    let is_registry_secret = |item: &Node<'_>| {
        let name = item.text().or_else(|| item.get_text("name")).unwrap_or_default();
        !name.contains('\n') && mentions(name, "registry") && is_secret(name)
    };
    node.get_text("kind") == Some("Secret")
        || node.entries().iter().any(|entry| mentions(entry.name(), "password"))
        || node.items().iter().any(is_registry_secret)
}
