/* Lets each launch of a graph write a result to new memory, as gpu.jit needs.
 *
 * A temporary that turns out to be a result becomes an array parameter. The commands that were
 * recorded with it then write straight to the memory that each launch gives. */
#ifndef LG_RESULTS_H
#define LG_RESULTS_H

#include "lugra.h"

/* Writes the name of the parameter that `array` is a view of, or NULL for an ordinary array. If the
 * array is a view of a temporary, that first becomes the parameter `name`, an array of bytes. */
lugra_status lg_result_param(lugra_graph *graph, lugra_array *array, const char *name,
                             const char **param);
/* Makes the view of `value` that corresponds to `array`, a view of a parameter's placeholder. */
lugra_status lg_result_view(const lugra_array *array, lugra_array *value, lugra_array **view);

#endif
