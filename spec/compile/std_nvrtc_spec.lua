local gpu = require "lugra"
local sandbox = require "spec.support.sandbox"

local it = sandbox.with_nvrtc(it, pending)

describe("NVRTC, with no nvcc,", function()
  local box

  before_each(function()
    box = sandbox.new()
  end)

  after_each(function()
    box:close()
  end)

  local function signature_of(source)
    local script = [[local _, kernels = require("lugra").cubin(%q, { arch = "sm_90" })
      io.write(kernels.k.signature)]]
    return box:run(box:write("script.lua", script:format(source)), { LUGRA_NVCC = "none" })
  end

  it("has the C++ library's headers for device code", function()
    assert.matches(
      "^array<.*> a, uint n, complex<.*> %*z$",
      signature_of [[
        #include <algorithm>
        #include <array>
        #include <complex>
        #include <functional>
        #include <limits>
        #include <tuple>
        #include <type_traits>
        #include <utility>
        using namespace std;
        static_assert(is_same_v<remove_const_t<const ulong>, unsigned long> && std::max(2, 3) == 3);
        static_assert(std::get<1>(std::make_tuple(1, std::plus<int>{}(2, 3))) == 5);
        __global__ void k(std::array<float, 3> a, uint n, std::complex<float> *z) {
          auto [x, y] = std::make_pair(a[0], a[1]);
          std::swap(x, y);
          *z = std::exp(*z) * conj(*z) + std::pow(*z, x) + abs(*z);
          *z += sqrt(y) + std::sqrt(std::move(x));
        }]]
    )
  end)

  local has_cuda_13 =
    pcall(gpu.cubin, "static_assert(__CUDACC_VER_MAJOR__ >= 13);", { arch = "sm_90" })
  local it_with_cuda_13 = has_cuda_13 and it or pending

  it_with_cuda_13("has thrust::complex, from CUDA 13 on", function()
    assert.equal(
      "complex<float> *z",
      signature_of [[
        #include <thrust/complex.h>
        __global__ void k(thrust::complex<float> *z) { *z = thrust::exp(*z) + thrust::abs(*z); }]]
    )
  end)
end)
