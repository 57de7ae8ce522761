//! Reads the paged lists of Nova and Cinder, which have the same form.

use anyhow::Result;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::auth::openstack::{Service, Session};
use crate::net::rest::Call;

/// Both fields are named after the kind of resource.
#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "servers", alias = "flavors", alias = "volumes")]
    items: Vec<T>,
    /// Empty on the last page.
    #[serde(default, alias = "servers_links", alias = "flavors_links", alias = "volumes_links")]
    links: Vec<IgnoredAny>,
}

/// All resources of one `kind`, such as `servers`, with their details.
///
/// A page's link may have the service's internal host name, so the next page is requested by the
/// `id` of the last item instead.
pub(super) async fn list<T: DeserializeOwned>(
    session: &Session,
    service: Service,
    kind: &str,
    id: fn(&T) -> &str,
) -> Result<Vec<T>> {
    let url = session.url(service, &[kind, "detail"]).await?;
    let mut all = Vec::new();
    loop {
        let call = Call::get(url.clone()).query_if("marker", all.last().map(id));
        let page: Page<T> = session.rest.json(call).await?;
        let is_last = page.items.is_empty() || page.links.is_empty();
        all.extend(page.items);
        if is_last {
            return Ok(all);
        }
    }
}
