//! EC2's launch templates, and Auto Scaling's launch configurations.

use super::cloud::Region;
use super::http::{Answer, Refusal, require};
use super::query::{Query, node, page, set, text};

pub(super) fn template_versions(region: &Region, query: &mut Query) -> Answer {
    let versions = &region.templates[&query.need("LaunchTemplateId")?];
    let (named, resolve) = (query.list("LaunchTemplateVersion"), query.flag("ResolveAlias"));
    require(!(resolve && named.is_empty()), "InvalidParameterCombination", "name the versions")?;
    let (numbers, next) = match named.is_empty() {
        true => query.page((1..=versions.len()).map(|number| number.to_string()), 200)?,
        false => (named, String::new()),
    };
    let version = |number: &String| {
        let mut image = &versions[number.parse::<usize>().unwrap() - 1];
        if let Some(name) = image.strip_prefix("resolve:ssm:").filter(|_| resolve) {
            let gone = || Refusal(400, "SsmParameterNotFound", name.to_owned());
            image = region.parameters.get(name).ok_or_else(gone)?;
        }
        Ok(text("versionNumber", number) + &node("launchTemplateData", text("imageId", image)))
    };
    let versions = numbers.iter().map(version).collect::<Answer<Vec<_>>>()?;
    Ok(set("launchTemplateVersionSet", versions) + &next)
}

pub(super) fn configurations(region: &Region, action: &str, mut query: Query) -> Answer {
    require(action == "DescribeLaunchConfigurations", "InvalidAction", action)?;
    query.need("Version")?;
    let size = query.take("MaxRecords").map_or(50, |size| size.parse().unwrap());
    require(size <= 100, "ValidationError", "MaxRecords")?;
    let (names, next) = page(region.configurations.keys().cloned(), query.take("NextToken"));
    query.finish()?;
    let member = |name: &String| {
        node(
            "member",
            text("LaunchConfigurationName", name) + &text("ImageId", &region.configurations[name]),
        )
    };
    let list = node("LaunchConfigurations", String::from_iter(names.iter().map(member)));
    let result = list + &next.map(|token| text("NextToken", token)).unwrap_or_default();
    Ok(node(&format!("{action}Response"), node(&format!("{action}Result"), result)))
}
