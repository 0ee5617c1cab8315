// The toolkit's headers are read between this header and lg_toolkit_end.h. They then see a host's
// compiler, and so have no PTX and none of the functions that lg_cuda.h defines.
#pragma push_macro("__CUDACC__")
#pragma push_macro("__CUDA_ARCH__")
#pragma push_macro("__forceinline__")
#undef __CUDACC__
#undef __CUDA_ARCH__

#define __SURFACE_TYPES_H__
#define __VECTOR_TYPES_H__
#define __VECTOR_FUNCTIONS_H__
#define __NV_SILENCE_DEPRECATION_BEGIN
#define __NV_SILENCE_DEPRECATION_END
#ifndef THRUST_DEVICE_SYSTEM
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif
