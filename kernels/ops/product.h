/* The argument of the kernels in product.cu, narrow_product.cu and thin_product.cu, shared with the
 * C that launches them. */
#ifndef LG_PRODUCT_H
#define LG_PRODUCT_H

enum {
  LG_PRODUCT_BLOCK = 256, /* on a GPU: threads, each with one element of the result */
  LG_PRODUCT_TILE = 64    /* on the processor: the rows and the columns of a block's one thread */
};

enum { LG_EPILOGUE_BYTES = 16 }; /* of the result, for each thread of dense_epilogue */

enum {
  LG_NARROW_BLOCK = 128,  /* threads */
  LG_NARROW_RESIDENT = 4, /* blocks for each multiprocessor */
  LG_NARROW_TILE = 128,   /* points that a block multiplies at a time */
  LG_NARROW_DEPTH = 32    /* elements of each that it copies at a time */
};

enum {
  LG_SHALLOW_BLOCK = 256, /* threads */
  LG_SHALLOW_ROWS = 4,    /* of the result, for each thread */
  LG_THIN_BLOCK = 512,    /* threads */
  LG_THIN_POINTS = 8      /* for each block: as many as fill a sector of memory */
};

typedef struct lg_factor {
  void *data;
  long long batch, row, column; /* strides */
} lg_factor;

typedef struct lg_product_job {
  lg_factor out, a, b;
  const void *bias;
  long long batches, m, n, k, activation;
  unsigned long long scalars[2]; /* alpha and beta, each in the type of the sums */
} lg_product_job;

#endif
