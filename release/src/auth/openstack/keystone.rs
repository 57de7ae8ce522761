//! A login at Keystone, which is renewed for as long as a run lasts.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::Request;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Position, Url};

use super::catalog::{Catalog, Service};
use super::credentials;
use super::settings::Settings;
use crate::net::rest::{Call, Rest, Signer, below, endpoint};
use crate::net::{Http, renewal_time};

/// Access to one project's services in one region.
#[derive(Clone)]
pub(crate) struct Session {
    /// A client that adds the project's token to each request.
    pub(crate) rest: Rest,
    pub(crate) region: Option<String>,
    keystone: Arc<Keystone>,
}

struct Keystone {
    settings: Settings,
    rest: Rest,
    url: Url,
    credentials: Value,
    login: Mutex<Option<Arc<Login>>>,
}

struct Login {
    token: String,
    renewal: SystemTime,
    project: String,
    catalog: Catalog,
}

impl Session {
    /// Reads the settings of `cloud`, or of the default one. This sends no request yet. A `region`
    /// can have a login of its own in `clouds.yaml`.
    pub(crate) fn new(
        transfers: &Transfers,
        cloud: Option<&str>,
        region: Option<&str>,
    ) -> Result<Self> {
        let settings = Settings::load(cloud, region)?;
        let ca_file = settings.get("cacert").map(|path| {
            match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((below, home)) => home.join(below),
                None => path.into(),
            }
        });
        let mut rest = Rest::unsigned(transfers)?;
        rest.http = Http::new(transfers, ca_file.as_slice())?.into();
        let address = settings.require("auth_url")?.trim().trim_end_matches('/');
        let root =
            endpoint(address.trim_end_matches("/v3").trim_end_matches("/v2.0"), "`auth_url`")?;
        let keystone = Arc::new(Keystone {
            rest: rest.clone(),
            url: below(&root, ["v3", "auth", "tokens"]),
            credentials: credentials::request(&settings)?,
            login: Mutex::default(),
            settings,
        });
        let region = keystone.settings.get("region_name").map(str::to_owned);
        Ok(Self { rest: rest.signed_by(keystone.clone()), region, keystone })
    }

    /// `HOST/PROJECT`, as the settings name them, so that it is known even if the login fails.
    pub(crate) fn account(&self) -> String {
        let Keystone { settings, url, .. } = &*self.keystone;
        let keys = ["project_domain_id", "project_domain_name", "project_name", "project_id"];
        let mut project = keys.into_iter().filter_map(|key| settings.get(key)).join("/");
        // An application credential implies its project. Its id is half of a login, so it is hashed.
        let credential = settings.get("application_credential_id");
        if let Some(credential) = credential.or_else(|| settings.get("application_credential_name"))
        {
            project = format!("credential-{}", &Digest::of(credential).hex()[..8]);
        }
        format!("{}/{project}", &url[Position::BeforeHost..Position::AfterPort])
    }

    /// The project's id.
    pub(crate) async fn project(&self) -> Result<String> {
        Ok(self.login().await?.project.clone())
    }

    /// The base URL of `service`, or `None` if the region lacks that service.
    pub(crate) async fn find(&self, service: Service) -> Result<Option<Url>> {
        let (settings, login) = (&self.keystone.settings, self.login().await?);
        let own = |key| settings.get(&format!("{}_{key}", service.to_string().replace('-', "_")));
        let overridden = own("endpoint_override").or(own("endpoint"));
        let interface = own("interface").or(settings.get("interface")).unwrap_or("public");
        let address = match overridden {
            None => login.catalog.find(service, self.region.as_deref(), interface)?,
            overridden => overridden,
        };
        address.map(|address| service.api_at(address)).transpose()
    }

    /// The address of `path` in the API of `service`.
    pub(crate) async fn url(&self, service: Service, path: &[&str]) -> Result<Url> {
        let Some(api) = self.find(service).await? else {
            fail!("the region has no {service} service"; "`openstack catalog list` shows what it has");
        };
        Ok(below(&api, path.iter().copied()))
    }

    async fn login(&self) -> Result<Arc<Login>> {
        self.rest.transfers.retry(|| self.keystone.login()).await
    }
}

impl Keystone {
    /// The cached login, or a new one if that is due for renewal.
    async fn login(&self) -> Result<Arc<Login>, Fault> {
        let mut cached = self.login.lock().await;
        if let Some(login) = cached.as_ref().filter(|login| SystemTime::now() < login.renewal) {
            return Ok(login.clone());
        }
        let explain = |error: anyhow::Error| {
            let error = error.context("cannot log in to OpenStack");
            let is = |key, word: &str| {
                self.settings.get(key).is_some_and(|value| value.eq_ignore_ascii_case(word))
            };
            if is("verify", "false") || is("insecure", "true") {
                error.hint("kbake checks certificates in spite of `verify` and `insecure`; name the CA in `cacert`")
            } else {
                error
            }
        };
        let login = self.request_token().await.map_err(|fault| fault.map(explain))?;
        Ok(cached.insert(login.into()).clone())
    }

    async fn request_token(&self) -> Result<Login, Fault> {
        #[derive(Deserialize)]
        struct Issued {
            token: Token,
        }
        #[derive(Deserialize)]
        struct Token {
            expires_at: Timestamp,
            project: Project,
            #[serde(default)]
            catalog: Catalog,
        }
        #[derive(Deserialize)]
        struct Project {
            id: String,
        }

        let reply =
            self.rest.attempt(&Call::post(self.url.clone()).json(&self.credentials)).await?;
        let Token { expires_at, project, catalog } = reply.json::<Issued>()?.token;
        let token =
            reply.header("x-subject-token").context("Keystone's reply has no token")?.to_owned();
        Ok(Login { token, renewal: renewal_time(expires_at.into()), project: project.id, catalog })
    }
}

#[async_trait]
impl Signer for Keystone {
    async fn sign(&self, request: &mut Request) -> Result<(), Fault> {
        request.headers_mut().insert("x-auth-token", self.login().await?.token.parse()?);
        Ok(())
    }

    async fn discard_token(&self) {
        *self.login.lock().await = None;
    }
}
