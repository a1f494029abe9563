//! From what a user asked for to a kernel's image, modules, headers and configuration.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::image::{self, Flaw, Identity, Image};
use crate::tree::BuildTree;
use crate::{Result, files, release, serde_path};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use the modules in {0:?}: it has no modules.dep.bin; give the lib/modules/{1} that `make modules_install` fills, or run depmod on it"
    )]
    NotModules(PathBuf, String),
    #[error("cannot use the modules in {0:?}: the kernel is {1}; give its own lib/modules/{1}")]
    OtherRelease(PathBuf, String),
    #[error("cannot use {0:?}: it changed while the guest was being prepared; try again")]
    Replaced(PathBuf),
}

/// A kernel and its parts. Every path is absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub release: String,
    /// As `uname -v` prints it: this tells two builds of one release apart.
    pub version: String,
    #[serde(with = "serde_path")]
    pub image: PathBuf,
    /// A folder laid out as `/lib/modules/RELEASE` is.
    #[serde(with = "serde_path::optional")]
    pub modules: Option<PathBuf>,
    /// Where kbuild runs to build a module.
    #[serde(with = "serde_path::optional")]
    pub headers: Option<PathBuf>,
    #[serde(with = "serde_path::optional")]
    pub config: Option<PathBuf>,
}

impl Kernel {
    /// `wanted` is a release installed under `sysroot`, a unique prefix of one, a bzImage or a
    /// build tree. `None` is the running release.
    pub fn find(sysroot: &Path, wanted: Option<&OsStr>, modules: Option<&Path>) -> Result<Self> {
        Self::find_with(Cache::of_user, sysroot, wanted, modules)
    }

    /// Only a build tree needs the cache.
    fn find_with(
        cache: impl FnOnce() -> Result<Cache>,
        sysroot: &Path,
        wanted: Option<&OsStr>,
        modules: Option<&Path>,
    ) -> Result<Self> {
        let sysroot = files::canonical(sysroot)?;
        let running = running_identity().release;
        let image = locate_image(&sysroot, wanted.unwrap_or(running.as_ref()))?;
        let (_, identity) = image::read(&image)?;
        let release = &identity.release;

        let tree = BuildTree::around(&image);
        let modules = match (modules, &tree) {
            (Some(given), _) => Some(given_modules(given, release)?),
            (None, Some(tree)) => Some(tree.modules(&cache()?, release)?),
            (None, None) => installed_modules(&sysroot, release),
        };
        let mut kernel = Self::with_parts(&sysroot, identity, image, modules);
        if let Some(tree) = tree {
            kernel.config = Some(tree.config());
            kernel.headers = Some(tree.top);
        }
        Ok(kernel)
    }

    /// The kernel that this process runs on. Its `image` need not exist.
    pub fn running() -> Result<Self> {
        let (root, identity) = (Path::new("/"), running_identity());
        let image = root.join(format!("boot/vmlinuz-{}", identity.release));
        let modules = installed_modules(root, &identity.release);
        Ok(Self::with_parts(root, identity, image, modules))
    }

    pub fn is_recent_enough(&self) -> bool {
        release::version(&self.release) >= Some(image::OLDEST_VERSION)
    }

    pub fn read_image(&self) -> Result<Image> {
        let (image, identity) = image::read(&self.image)?;
        if identity.release != self.release || identity.version != self.version {
            return Err(Error::Replaced(self.image.clone()).into());
        }
        Ok(image)
    }

    fn with_parts(
        sysroot: &Path,
        Identity { release, version }: Identity,
        image: PathBuf,
        modules: Option<PathBuf>,
    ) -> Self {
        let in_modules = |name| modules.as_ref().map(|folder| folder.join(name));
        let headers = in_modules("build").and_then(|link| link.canonicalize().ok());
        let config_name = format!("config-{release}");
        let config = [
            Some(image.with_file_name(&config_name)),
            headers.as_ref().map(|folder| folder.join(".config")),
            in_modules("config"),
            Some(sysroot.join("boot").join(&config_name)),
        ]
        .into_iter()
        .flatten()
        .find(|path| path.is_file());
        Self {
            release,
            version,
            image,
            modules,
            headers,
            config,
        }
    }
}

fn running_identity() -> Identity {
    let names = rustix::system::uname();
    Identity {
        release: names.release().to_string_lossy().into_owned(),
        version: names.version().to_string_lossy().into_owned(),
    }
}

/// A name without a slash is a release first, and a file in the current folder second.
fn locate_image(sysroot: &Path, wanted: &OsStr) -> Result<PathBuf> {
    let mut path = PathBuf::from(wanted);
    if !wanted.as_bytes().contains(&b'/') {
        let images = installed_images(sysroot)?;
        let releases: Vec<_> = images.keys().cloned().collect();
        let text = wanted.to_string_lossy();
        let names_a_file = path.exists() && release::version(&text).is_none();
        match release::choose(&text, &releases) {
            _ if names_a_file => {}
            Ok(release) => path.clone_from(&images[release]),
            Err(_) if path.exists() => {}
            Err(error) => return Err(error.into()),
        }
    }
    if path.is_dir() {
        path = BuildTree::image_in(&path).ok_or_else(|| Flaw::Folder.of(&path))?;
    }
    Ok(path
        .canonicalize()
        .map_err(|cause| Flaw::Unreadable(cause).of(&path))?)
}

/// By release. Debian keeps images in /boot; Fedora and Arch keep them with the modules.
fn installed_images(sysroot: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let with_modules = files::list(&sysroot.join("lib/modules"))?
        .into_iter()
        .filter_map(|folder| Some((name(&folder)?, folder.join("vmlinuz"))));
    // Some systems let only root list /boot.
    let in_boot = files::list(&sysroot.join("boot"))
        .unwrap_or_default()
        .into_iter()
        .filter_map(|image| Some((name(&image)?.strip_prefix("vmlinuz-")?.to_owned(), image)));
    Ok(with_modules
        .chain(in_boot)
        .filter(|(release, image)| release::version(release).is_some() && image.is_file())
        .collect())
}

fn installed_modules(sysroot: &Path, release: &str) -> Option<PathBuf> {
    Some(sysroot.join("lib/modules").join(release)).filter(|folder| folder.is_dir())
}

/// People also give the folders above the right one, such as their `INSTALL_MOD_PATH`.
fn given_modules(given: &Path, release: &str) -> Result<PathBuf> {
    let given = files::canonical(given)?;
    let folder = [given.join("lib/modules").join(release), given.join(release)]
        .into_iter()
        .find(|folder| folder.is_dir())
        .unwrap_or(given);
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_installed = folder
        .parent()
        .is_some_and(|it| it.ends_with("lib/modules"));
    if is_installed && name != release {
        return Err(Error::OtherRelease(folder, release.to_owned()).into());
    }
    if !folder.join("modules.dep.bin").is_file() {
        return Err(Error::NotModules(folder, release.to_owned()).into());
    }
    Ok(folder)
}

#[cfg(test)]
mod tests;
