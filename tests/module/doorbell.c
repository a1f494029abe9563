// SPDX-License-Identifier: GPL-2.0
/* kbuild wants each module's objects in its own folder. */
#include "../../kernel/common/doorbell.c"
