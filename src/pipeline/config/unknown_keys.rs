//! Suggests what the user meant by a key that its table does not have.

use kbake_common::error::nearest;

use super::Section;
use super::types::TOP;

/// A hint for the key `name`, which `section` does not have. `sections` are all the kinds of table.
pub(super) fn suggest(sections: &[Section], section: &Section, name: &str) -> String {
    let named = sections.iter().find(|it| it.name == name);
    if let Some(feature) = named.and_then(|it| it.lacks_feature) {
        return format!(
            "this kbake was built without the `{feature}` feature; install a default build"
        );
    }
    let keys = section.keys();
    let mut names = Vec::from_iter(keys.iter().map(|key| &*key.name));
    if section.name == TOP.name {
        names.extend(sections.iter().filter(|it| it.lacks_feature.is_none()).map(|it| it.name));
    }
    if let Some(near) = nearest(name, names.iter().copied()) {
        return format!("did you mean `{near}`?");
    }
    let has_it = |other: &&Section| other.keys().iter().any(|key| key.name == name);
    match [&TOP].into_iter().chain(sections).find(has_it) {
        Some(home) => format!("it belongs in {}", home.title()),
        None => format!("its keys are {}", names.join(", ")),
    }
}
