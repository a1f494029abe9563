PREFIX ?= /usr/local

.PHONY: install uninstall deb

# Under sudo, what the user has built is installed: root may have no Rust, and has another cache.
install: $(if $(and $(SUDO_USER),$(wildcard build/bin/cokern)),,all)
	@packaging/install cokern library development lab

uninstall:
	@packaging/install --undo

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

deb: setup all
	@packaging/make-debs
