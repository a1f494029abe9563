use super::*;
use crate::fixtures::{Scratch, assert_refused, lab_kernel};
use crate::tree::BuildTree;

fn names(files: &[PathBuf]) -> Vec<&str> {
    assert!(
        files
            .iter()
            .all(|file| file.is_absolute() && file.is_file())
    );
    (files.iter())
        .map(|file| file.file_prefix().unwrap().to_str().unwrap())
        .collect()
}

#[test]
fn each_module_comes_once_and_after_what_it_needs() {
    let scratch = Scratch::new();
    let files = resolve(&scratch.cache(), &lab_kernel("6.1"), GUEST_MODULES).unwrap();
    let names = names(&files);
    let place = |name| {
        assert_eq!(names.iter().filter(|it| **it == name).count(), 1, "{name}");
        names.iter().position(|it| *it == name)
    };
    assert!(place("fuse") < place("virtiofs"));
    assert!(place("virtio_ring") < place("virtio_console"));
    assert!(place("vsock") < place("vmw_vsock_virtio_transport"));
}

#[test]
fn built_in_modules_are_left_out() {
    let scratch = Scratch::new();
    let kernel = lab_kernel("6.12");
    let files = resolve(&scratch.cache(), &kernel, GUEST_MODULES).unwrap();
    assert!(names(&files).contains(&"overlay") && !names(&files).contains(&"virtiofs"));
    assert!(
        resolve(&scratch.cache(), &kernel, &["virtio"])
            .unwrap()
            .is_empty()
    );
}

#[test]
fn missing_modules_are_named() {
    let scratch = Scratch::new();
    let mut kernel = lab_kernel("6.1");
    let outcome = resolve(&scratch.cache(), &kernel, &["absent", "fuse", "lost"]);
    assert_refused(outcome, "cannot find absent, lost for kernel 6.1.");
    kernel.modules = None;
    assert_refused(resolve(&scratch.cache(), &kernel, &["fuse"]), "--modules");
}

#[test]
fn a_build_trees_modules_are_used_in_place_as_they_appear() {
    let scratch = Scratch::new();
    let cache = Cache::at(&scratch.path("a cache"));
    let debian = lab_kernel("6.1");
    let tree = BuildTree {
        top: scratch.path("a tree"),
    };
    let from_tree = |wanted| {
        let kernel = Kernel {
            modules: Some(tree.modules(&cache, &debian.release).unwrap()),
            ..debian.clone()
        };
        resolve(&cache, &kernel, wanted)
    };
    scratch.write("a tree/modules.builtin", "kernel/fs/overlayfs/overlay.ko\n");
    assert_refused(from_tree(&["virtiofs"]), "run `make modules`");

    for module in ["fs/fuse/fuse.ko", "fs/fuse/virtiofs.ko"] {
        let original = debian.modules.as_ref().unwrap().join("kernel").join(module);
        scratch.write(&format!("a tree/{module}"), files::read(&original).unwrap());
    }
    scratch.write(
        "a tree/modules.order",
        "fs/fuse/virtiofs.o\nfs/fuse/fuse.ko\nfs/unbuilt.o\n",
    );
    let files = from_tree(&["virtiofs", "overlay"]).unwrap();
    assert_eq!(names(&files), ["fuse", "virtiofs"]);
    assert!(files[0].canonicalize().unwrap().starts_with(&tree.top));
}
