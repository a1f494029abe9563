use std::process::Command;

use super::*;
use crate::fixtures::{Scratch, assert_refused, checkout, lab_kernel};

const SOURCE: &str = "share/cokern/src/kernel/guest/cokern_guest.c";

fn prefix_with(scratch: &Scratch, source: &str) -> Prefix {
    scratch.write(
        "share/cokern/src/kernel/guest/Kbuild",
        "obj-m := cokern_guest.o\n",
    );
    scratch.write(SOURCE, source);
    Prefix::new(scratch.path(""))
}

fn guest_module(scratch: &Scratch, kernel: &Kernel) -> Result<PathBuf> {
    let prefix = Prefix::new(scratch.path(""));
    obtain(&scratch.cache(), &prefix, kernel, OwnModule::Guest)
}

/// Headers whose kbuild is one line of shell.
fn kernel_with_recipe(scratch: &Scratch, recipe: &str) -> Kernel {
    prefix_with(scratch, "");
    scratch.write("tree/Makefile", format!("modules:\n\t{recipe}\n"));
    scratch.write("tree/Module.symvers", "first");
    scratch.write(
        "tree/include/generated/utsrelease.h",
        "#define UTS_RELEASE \"6.6.0\"\n",
    );
    Kernel {
        release: "6.6.0".into(),
        version: "#1".into(),
        image: scratch.path("tree/bzImage"),
        modules: None,
        headers: Some(scratch.path("tree")),
        config: Some(scratch.write("tree/.config", "")),
    }
}

#[test]
fn a_module_is_built_against_debians_headers() {
    let scratch = Scratch::new();
    prefix_with(
        &scratch,
        "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\n",
    );
    let kernel = lab_kernel("6.12");
    let module = files::read_text(&guest_module(&scratch, &kernel).unwrap()).unwrap();
    assert!(module.contains(&format!("vermagic={} ", kernel.release)));
}

#[test]
fn a_module_is_rebuilt_only_for_other_sources_or_another_build() {
    let scratch = Scratch::new();
    let mut kernel = kernel_with_recipe(&scratch, "echo >>builds; cp builds $(M)/cokern_guest.ko");
    let builds = |kernel: &Kernel| {
        files::read(&guest_module(&scratch, kernel).unwrap())
            .unwrap()
            .len()
    };
    assert_eq!([builds(&kernel), builds(&kernel)], [1, 1]);
    scratch.write(SOURCE, "changed");
    assert_eq!(builds(&kernel), 2);
    kernel.version = "#2".into();
    assert_eq!(builds(&kernel), 3);
    scratch.write("tree/Module.symvers", "the same release, rebuilt");
    assert_eq!([builds(&kernel), builds(&kernel)], [4, 4]);
}

#[test]
fn a_prebuilt_module_serves_only_its_own_kernel_and_sources() {
    let scratch = Scratch::new();
    let kernel = Kernel {
        headers: None,
        ..kernel_with_recipe(&scratch, "false")
    };
    let sources = Sources::read(&scratch.path("share/cokern/src")).unwrap();
    let prebuilt = scratch.write("lib/cokern/modules/6.6.0/cokern_guest.ko", "");
    files::write(
        &prebuilt.with_extension("built-from"),
        origin(&kernel, &sources).as_bytes(),
    )
    .unwrap();
    assert_eq!(guest_module(&scratch, &kernel).unwrap(), prebuilt);

    let rebuilt = Kernel {
        version: "#2".into(),
        ..kernel.clone()
    };
    assert_refused(
        guest_module(&scratch, &rebuilt),
        "install linux-headers-6.6.0",
    );
    scratch.write(SOURCE, "changed");
    assert_refused(
        guest_module(&scratch, &kernel),
        "install linux-headers-6.6.0",
    );
}

#[test]
fn the_build_scripts_compute_the_same_digest() {
    let scratch = Scratch::new();
    for name in [
        "k/a-b/x.c",
        "k/a/x.c",
        "k/a.h",
        "k/Kbuild",
        "k/stub.S",
        "k/x.lds",
        "k/x.o",
    ] {
        scratch.write(name, name);
    }
    let output = Command::new("bash")
        .args(["-c", r#"source scripts/kbuild.sh; cd "$0"; digest k"#])
        .arg(scratch.path(""))
        .current_dir(checkout())
        .output()
        .unwrap();
    let digest = Sources::read(&scratch.path("")).unwrap().digest();
    assert_eq!(String::from_utf8_lossy(&output.stdout), digest + "\n");
}

#[test]
fn a_failed_build_gives_its_cause() {
    let scratch = Scratch::new();
    let build = |recipe| guest_module(&scratch, &kernel_with_recipe(&scratch, recipe));
    assert_refused(build("gcc-0 -v | cat"), "needs \"gcc-0\", which is missing");
    assert_refused(build("gcc-0 -v"), "needs \"gcc-0\", which is missing");
    assert_refused(
        build("echo detail; echo 'x.c: error: no'; false"),
        "\"x.c: error: no\"",
    );
    let log = files::read_text(&scratch.cache().path("cokern_guest.ko-6.6.0.log"));
    assert!(log.unwrap().starts_with("detail"));
}

#[test]
fn unusable_headers_and_paths_are_refused_before_the_build() {
    let scratch = Scratch::new();
    let mut kernel = kernel_with_recipe(&scratch, "false");
    let (spaced, prefix) = (Cache::at(&scratch.path("a b")), prefix_with(&scratch, ""));
    assert_refused(
        obtain(&spaced, &prefix, &kernel, OwnModule::Guest),
        "set COKERN_CACHE",
    );
    fs::remove_file(scratch.path("tree/Module.symvers")).unwrap();
    assert_refused(guest_module(&scratch, &kernel), "run `make modules`");
    kernel.release = "6.7.0".into();
    assert_refused(guest_module(&scratch, &kernel), "are not that kernel's");
}
