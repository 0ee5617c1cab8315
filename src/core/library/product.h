/* A matrix product has two steps. matmul.c reduces the user's shapes and views to evenly strided
 * batches, and product.c submits each of those as a command. */
#ifndef LG_LIBRARY_PRODUCT_H
#define LG_LIBRARY_PRODUCT_H

#include "core/library/library.h"

extern const lg_library_call lg_product_call;

/* Converts alpha and beta to the type in which a result of the type `out` is summed. */
lugra_status lg_product_scalars(const lugra_queue *queue, const lugra_value *scalars,
                                lugra_dtype out, uint64_t elements[2]);
/* Submits one batch. Each matrix must have an axis that is dense or of extent 1; with a bias, that
 * must be the last axis of `out`. This function fills in the product's alignments. */
lugra_status lg_submit_product(const lg_request *request, lg_product product, lg_call_rules rules);

#endif
