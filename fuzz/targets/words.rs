//! Image references, sizes and quantities. What is accepted must survive being written and read.

#![no_main]

use kbake_common::reference::Reference;
use kbake_common::size::Size;
use kbake_manifests::{Mapping, Quantity, Rules};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(reference) = text.parse::<Reference>() {
        assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
    }
    if let Ok(size) = text.parse::<Size>() {
        // It is shown to a tenth of its unit.
        let shown: Size = size.to_string().parse().unwrap();
        assert!(shown.0.abs_diff(size.0) <= size.0 / 19, "{size:?} is shown as {size}");
    }
    if let Ok(quantity) = text.parse::<Quantity>() {
        // It goes into YAML as it is.
        let shown = quantity.to_string();
        assert!(shown.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)));
    }
    if let Some((registry, image)) = text.split_once(' ')
        && let Ok(mapping) =
            Mapping::new(&Rules { registry: Some(registry.into()), ..Rules::default() })
        && let Ok(Some(moved)) = mapping.apply(image)
    {
        assert_eq!(moved.to_string().parse::<Reference>().unwrap(), moved);
    }
});
