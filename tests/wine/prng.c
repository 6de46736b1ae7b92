/* bcryptprimitives.dll, which Wine 8 lacks. Modules written in Rust, such as pydantic's, load it
   for this one function. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count)
{
    return RtlGenRandom(bytes, count);
}
