//! EC2's protocol: numbered form fields in, XML out.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::cloud::Tags;
use super::http::{Answer, Refusal, require};

/// The parameters that nothing has read yet.
pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub(super) fn parse(body: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(body).into_owned().collect())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn need(&mut self, name: &str) -> Answer {
        self.take(name).ok_or_else(|| Refusal(400, "MissingParameter", name.to_owned()))
    }

    pub(super) fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some_and(|value| value == "true")
    }

    /// `NAME.1`, `NAME.2` and so on.
    pub(super) fn list(&mut self, name: &str) -> Vec<String> {
        (1..).map_while(|number| self.take(&format!("{name}.{number}"))).collect()
    }

    /// `NAME.1`, `NAME.2` and so on, for those that have fields.
    pub(super) fn groups(&self, name: &str) -> Vec<String> {
        let exists =
            |group: &String| self.0.keys().any(|key| key.starts_with(&format!("{group}.")));
        (1..).map(|number| format!("{name}.{number}")).take_while(exists).collect()
    }

    pub(super) fn tags(&mut self, name: &str) -> Answer<Tags> {
        let groups = self.groups(name).into_iter();
        let pairs = groups
            .map(|it| Ok((self.need(&format!("{it}.Key"))?, self.need(&format!("{it}.Value"))?)));
        check_tags(pairs.collect::<Answer<_>>()?, "InvalidParameterValue")
    }

    /// The tags to give at creation, by the type of resource.
    pub(super) fn tag_specifications(&mut self, kinds: &[&str]) -> Answer<BTreeMap<String, Tags>> {
        let mut all = BTreeMap::new();
        for group in self.groups("TagSpecification") {
            let kind = self.need(&format!("{group}.ResourceType"))?;
            require(kinds.contains(&&*kind), "InvalidParameterValue", "not a taggable type here")?;
            all.insert(kind, self.tags(&format!("{group}.Tag"))?);
        }
        Ok(all)
    }

    /// A test of a thing's tags and of its `fields`, by the call's filters.
    pub(super) fn filter<const N: usize>(
        &mut self,
        fields: [&'static str; N],
    ) -> Answer<impl Fn(&Tags, [&str; N]) -> bool + use<N>> {
        let mut filters = Vec::new();
        for group in self.groups("Filter") {
            let name = self.need(&format!("{group}.Name"))?;
            let is_known =
                name == "tag-key" || name.starts_with("tag:") || fields.contains(&&*name);
            require(is_known, "InvalidParameterValue", &format!("the filter {name} is invalid"))?;
            filters.push((name, self.list(&format!("{group}.Value"))));
        }
        Ok(move |tags: &Tags, values: [&str; N]| {
            filters.iter().all(|(name, wanted)| match (name.strip_prefix("tag:"), &**name) {
                (Some(key), _) => tags.get(key).is_some_and(|value| wanted.contains(value)),
                (_, "tag-key") => wanted.iter().any(|key| tags.contains_key(key)),
                _ => fields
                    .iter()
                    .zip(values)
                    .any(|(field, value)| field == name && wanted.iter().any(|it| it == value)),
            })
        })
    }

    /// One page of `keys`, and the element with the next one's token. `most` bounds MaxResults.
    pub(super) fn page(
        &mut self,
        keys: impl IntoIterator<Item = String>,
        most: u32,
    ) -> Answer<(Vec<String>, String)> {
        let size = self.take("MaxResults").map_or(most, |size| size.parse().unwrap());
        require((5..=most).contains(&size), "InvalidParameterValue", "MaxResults is out of range")?;
        let (page, next) = page(keys, self.take("NextToken"));
        Ok((page, next.map(|token| text("nextToken", token)).unwrap_or_default()))
    }

    /// The `named` ids, or with none, a page of `own`, which is all that kbake may list.
    pub(super) fn named_or_own(
        &mut self,
        named: Vec<String>,
        own: impl IntoIterator<Item = String>,
    ) -> Answer<(Vec<String>, String)> {
        if !named.is_empty() {
            return Ok((named, String::new()));
        }
        require(self.list("Owner") == ["self"], "InvalidRequest", "that lists everyone's")?;
        self.page(own, 1000)
    }

    /// All that is left, to tell whether a client token comes with the same parameters.
    pub(super) fn fingerprint(&self) -> String {
        format!("{:?}", self.0)
    }

    pub(super) fn finish(self) -> Answer<()> {
        require(self.0.is_empty(), "UnknownParameter", &self.fingerprint())
    }
}

pub(super) fn page(
    keys: impl IntoIterator<Item = String>,
    token: Option<String>,
) -> (Vec<String>, Option<String>) {
    let mut keys = Vec::from_iter(keys.into_iter().filter(|key| Some(key) >= token.as_ref()));
    keys.sort();
    let next = keys.get(2).cloned();
    keys.truncate(2);
    (keys, next)
}

pub(super) fn check_tags(tags: Tags, code: &'static str) -> Answer<Tags> {
    let is_legal = |(key, value): (&String, &String)| {
        (1..=127).contains(&key.chars().count())
            && value.chars().count() <= 255
            && !key.starts_with("aws:")
    };
    require(tags.len() <= 50 && tags.iter().all(is_legal), code, "a tag is invalid").map(|()| tags)
}

/// An element that holds text.
pub(super) fn text(name: &str, value: impl Display) -> String {
    node(name, value.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// An element that holds elements.
pub(super) fn node(name: &str, inner: impl Display) -> String {
    format!("<{name}>{inner}</{name}>")
}

pub(super) fn set(name: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    node(name, items.into_iter().map(|item| node("item", item)).collect::<String>())
}

pub(super) fn tag_set(tags: &Tags) -> String {
    set("tagSet", tags.iter().map(|(key, value)| text("key", key) + &text("value", value)))
}
