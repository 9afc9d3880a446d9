//! A [`Spec`] together with the file that it came from, if one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Spec;
use super::guard::Guarded;
use super::yaml::Source;
use crate::domain::ids::Digest;
use crate::domain::plan::SettingsFile;
use crate::domain::text::Json;
use crate::error::{Error, Result};
use crate::settings::Settings;

#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub spec: Spec,
    pub source: Option<Arc<Source>>,
    pub path: Option<PathBuf>,
    /// For a guest's.
    pub(super) guarded: Option<Guarded>,
}

impl Written {
    pub fn read(path: &Path) -> Result<Self> {
        let (spec, source) = Source::read(path)?;
        Ok(Self { spec, source: Some(source.into()), path: Some(path.to_owned()), guarded: None })
    }

    pub fn name(&self) -> Option<String> {
        let stem = || Some(self.path.as_ref()?.file_stem()?.to_string_lossy().into_owned());
        self.spec.name.clone().or_else(stem)
    }

    pub fn text(&self) -> Option<&str> {
        self.source.as_deref().map(Source::text)
    }

    pub fn beside(&self, path: &Path) -> Result<PathBuf> {
        let own = self.path.as_deref().unwrap_or(Path::new(""));
        let path = own.parent().unwrap_or(own).join(path);
        self.guarded.iter().try_for_each(|guarded| guarded.check_beside(own, &path))?;
        Ok(path)
    }

    /// A file that it `uses`, on the same terms as itself.
    pub fn read_used(&self, path: &Path) -> Result<Self> {
        let mut used = Self::read(path)?;
        self.guarded.iter().try_for_each(|guarded| guarded.admit(&mut used))?;
        Ok(used)
    }

    /// `error`, at these keys. The caret goes under the last word that it quotes and the file has.
    pub fn point(&self, keys: &[String], error: Error) -> Error {
        let Some(source) = &self.source else { return error.at(keys.join(".")) };
        let message = error.message().to_owned();
        let mut quoted = message.lines().next().unwrap_or_default().split('`').skip(1).step_by(2);
        let is_unknown = message.contains("unknown");
        source.point(keys, if is_unknown { quoted.last() } else { quoted.next() }, error)
    }

    /// `settings`, with its own models and MCP servers.
    pub fn settings(&self, settings: &Arc<Settings>) -> Result<Arc<Settings>> {
        let Spec { models, mcp, .. } = &self.spec;
        if models.is_empty() && mcp.is_empty() {
            return Ok(settings.clone());
        }
        let mut settings = Settings::clone(settings);
        for (name, model) in models {
            settings
                .add_model(name, model)
                .map_err(|error| self.point(&["models".into(), name.clone()], error))?;
        }
        for (name, server) in mcp {
            settings
                .add_server(name, server)
                .map_err(|error| self.point(&["mcp".into(), name.clone()], error))?;
        }
        Ok(settings.into())
    }

    /// Where a resume finds its MCP servers again. They can hold keys, so they are not stored.
    pub fn mcp_file(&self) -> Option<SettingsFile> {
        let path = self.path.as_ref().filter(|_| !self.spec.mcp.is_empty())?.canonicalize().ok()?;
        let digest = Digest::of([Json::of(&self.spec.mcp).get()]).to_hex();
        path.to_str().is_some().then_some(SettingsFile { path, digest })
    }
}
