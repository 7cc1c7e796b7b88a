/* From batchjit. A build replaces this file, so do not edit it. */
#ifndef BATCHJIT_old_H
#define BATCHJIT_old_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct old_kernel {
  const char *name;
  const char *symbol;
  /* NULL, except in the extra rows for an image in which the name has another symbol. */
  const char *arch;
} old_kernel;

/* One variant of a module. */
typedef struct old_module {
  const char *name;
  /* "KEY=value" strings, and then NULL. */
  const char *const *variant;
  /* The fatbin, for cuModuleLoadData or cuLibraryLoadData. */
  const void *data;
  size_t size;
  /* Ends with a row whose name is NULL. */
  const old_kernel *kernels;
} old_module;

/* Every variant of every module. Ends with a row whose name is NULL. */
extern const old_module old_modules[];

/* `variant` is NULL, or pairs in any order: "RADIUS=2,ELEM=float". Keys that fit one variant
   select it. Returns NULL if none fits, or several do. */
const old_module *old_find(const char *module, const char *variant);

/* The symbol for a kernel's name, however it is spaced. NULL if there is none, or no module. */
const char *old_symbol(const old_module *module, const char *kernel);

#ifdef __cplusplus
}
#endif

#endif
