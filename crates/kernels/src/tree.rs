//! A kernel's build tree, used where it stands.

use std::path::{Component, Path, PathBuf};

use crate::cache::{Cache, Key};
use crate::{Result, files, kmod};

const IMAGE: &str = "arch/x86/boot/bzImage";
const INDEXES: [&str; 2] = ["modules.builtin", "modules.builtin.modinfo"];

/// The folder that holds `.config`: the sources' own, or the one given as `O=`.
pub struct BuildTree {
    pub top: PathBuf,
}

impl BuildTree {
    pub fn image_in(top: &Path) -> Option<PathBuf> {
        Some(top.join(IMAGE)).filter(|image| image.exists())
    }

    /// The tree that built `image`, which must be a canonical path.
    pub fn around(image: &Path) -> Option<Self> {
        let top = image.ancestors().nth(Path::new(IMAGE).iter().count())?;
        let tree = Self {
            top: top.to_owned(),
        };
        (image.ends_with(IMAGE) && tree.config().is_file()).then_some(tree)
    }

    pub fn config(&self) -> PathBuf {
        self.top.join(".config")
    }

    /// What `make modules_install` would have made, as links into the tree.
    pub fn modules(&self, cache: &Cache, release: &str) -> Result<PathBuf> {
        let built = self.built_modules()?;
        let key = INDEXES
            .iter()
            .map(Path::new)
            .chain(built.iter().map(PathBuf::as_path))
            .fold(Key::default().text(release), |key, file| {
                key.file(&self.top.join(file))
            });
        let relative = Path::new("lib/modules").join(release);
        let sysroot = cache.entry("tree", key, |sysroot| -> Result<()> {
            self.link_modules(&built, &sysroot.join(&relative))?;
            Ok(kmod::depmod(sysroot, release)?)
        })?;
        Ok(sysroot.join(relative))
    }

    fn link_modules(&self, built: &[PathBuf], folder: &Path) -> Result<()> {
        let mut order = String::new();
        for module in built {
            files::symlink(&self.top.join(module), &folder.join("kernel").join(module))?;
            order += &format!("kernel/{}\n", module.display());
        }
        files::write(&folder.join("modules.order"), order.as_bytes())?;
        for index in INDEXES {
            files::symlink(&self.top.join(index), &folder.join(index))?;
        }
        Ok(files::symlink(&self.top, &folder.join("build"))?)
    }

    /// Relative to the top. There is none until `make modules` has run.
    fn built_modules(&self) -> Result<Vec<PathBuf>> {
        let order = self.top.join("modules.order");
        if !order.exists() {
            return Ok(Vec::new());
        }
        // Linux 6.1 lists each module's .ko here, and later ones its .o.
        let mut modules: Vec<_> = files::read_text(&order)?
            .lines()
            .map(|line| Path::new(line).with_extension("ko"))
            .filter(|path| {
                path.components()
                    .all(|it| matches!(it, Component::Normal(_)))
            })
            .filter(|path| self.top.join(path).is_file())
            .collect();
        modules.sort();
        modules.dedup();
        Ok(modules)
    }
}
