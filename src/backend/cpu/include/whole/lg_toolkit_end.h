// This undoes lg_toolkit_begin.h.
#pragma pop_macro("__CUDACC__")
#pragma pop_macro("__CUDA_ARCH__")
#pragma pop_macro("__forceinline__")
