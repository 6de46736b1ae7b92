#!/usr/bin/env bash
# Runs pytest on Windows CPython under Wine, as docs/windows.md describes.
#
#     tests/wine/check.sh FOLDER [PYTEST_ARGUMENT ...]
#
# The first run installs everything into FOLDER. Every run copies the working tree there.
set -euo pipefail

mkdir -p "${1:?Name a folder outside the clone, for about 3 GB of files.}"
folder=$(realpath "$1")
shift
checkout=$(realpath "$(dirname "$0")/../..")

export PATH=$PATH:/usr/lib/wine  # where Debian keeps wine64
export WINEPREFIX=$folder/prefix WINEDEBUG=-all
# Wine would download Mono and Gecko, add menu entries, and wait on a debugger after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d'
WINEDLLOVERRIDES+=';mountmgr.sys=d'  # which every stat() of a file would wait for
export WANDB_MODE=offline WANDB_ERROR_REPORTING=false ORT_DISABLE_TELEMETRY=1
export KMP_AFFINITY=disabled  # torch's OpenMP would call a NUMA function that Wine lacks
unset DISPLAY WAYLAND_DISPLAY PYTHONUTF8 PYTHONIOENCODING PYTHONDONTWRITEBYTECODE PYTHONPATH

drive=$WINEPREFIX/drive_c
copy="$drive/My Games/rl_pipeline"  # with a space, as many Windows paths have
wheels=$folder/wheels
# The checkout's Linux .venv supplies the versions of Python and of every package.
version=$("$checkout/.venv/bin/python" -c 'import platform; print(platform.python_version())')
for_windows=(--no-deps --platform win_amd64 --python-version "$version" --only-binary :all:)

# Wine's C runtime lacks functions that NumPy calls. Its C++ runtime crashes beside the real C one.
native_runtime=ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2,concrt140

linux_pip() {
    "$checkout/.venv/bin/python" -m pip "$@"
}

windows() {
    # Python cannot start if Wine hands it a plain file as a standard stream, so it gets pipes.
    # We do not wait for the pipe's end, since a process that outlives Python may hold it.
    true | WINEDLLOVERRIDES="$WINEDLLOVERRIDES;$native_runtime=n,b" wine64 "$@" > >(cat) 2>&1
}

# Runs a step unless it has already succeeded with the same files, which follow its name.
once() {
    local step=$1 stamp=$folder/$1.done inputs
    shift
    inputs=$(cat /dev/null "$@" | sha256sum)
    if [[ ! -f $stamp || $(<"$stamp") != "$inputs" ]]; then
        echo "Wine check: $step"
        "$step"
        echo "$inputs" >"$stamp"
    fi
}

install_wine() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update
    "${as_root[@]}" apt-get install -y --no-install-recommends \
        wine wine64 gcc-mingw-w64-x86-64-win32 rsync
}

make_prefix() {
    wine64 wineboot --init
    wine64 winecfg -v win10
    local library=$drive/windows/system32/bcryptprimitives.dll
    if [[ ! -f $library ]]; then
        x86_64-w64-mingw32-gcc -shared -o "$library" "$checkout/tests/wine/prng.c" -ladvapi32
    fi
}

start_wine() {
    # Wine's services keep the streams of the first program, so they must not be given our pipes.
    wineserver --wait  # for an earlier check in this folder
    wineserver --persistent </dev/null &>/dev/null
    trap 'wineserver --kill' EXIT  # and with it whatever a failed test has left in this prefix
    wine64 wineboot </dev/null &>/dev/null
}

install_python() {
    local python=$drive/Python
    rm -rf "$python"
    micromamba create --yes --quiet --platform win-64 --prefix "$python" \
        --override-channels --channel conda-forge "python=${version%.*}"
    rm -rf "${python:?}"/{lib,bin}  # laid out for Linux, and Wine would confuse lib with Lib
    # The environment is never activated, so ssl, ffi and sqlite go beside their modules.
    cp -n "$python"/Library/bin/*.dll "$python/DLLs/"
    rm -f "$python"/DLLs/{api-ms*,ucrtbase.dll}
}

download_wheels() {
    # Less the packages that only Linux needs, and with those that only Windows does.
    local wanted=$folder/requirements.txt
    linux_pip list --format=freeze | sed 's/+.*//' >"$folder/linux.txt"
    grep -vE '^(rl.pipeline==|pip==|antlr4|nvidia|cuda|triton)' "$folder/linux.txt" >"$wanted"
    printf '%s\n' colorama editables >>"$wanted"
    rm -rf "$wheels"
    linux_pip download --quiet "${for_windows[@]}" --dest "$wheels" --requirement "$wanted"
    # antlr4 is published only as source.
    linux_pip wheel --quiet --no-deps --wheel-dir "$wheels" "$(grep ^antlr4 "$folder/linux.txt")"
}

unpack_wheels() {
    rm -rf .venv
    windows 'C:\Python\python.exe' -m venv .venv
    # Linux's pip does this several times as fast as pip under Wine.
    linux_pip install --quiet "${for_windows[@]}" --no-index --no-compile --upgrade \
        --target .venv/Lib/site-packages "$wheels"/*.whl
}

install_project() {
    # The README's own command, which also shows that no dependency is missing on Windows.
    windows .venv/Scripts/python.exe -m pip --isolated install --quiet --no-index \
        --find-links "Z:$wheels" --disable-pip-version-check -e '.[dev]' -c constraints.txt
}

copy_working_tree() {
    mkdir -p "$copy"
    # Ignored files are neither sent nor deleted, which keeps the copy's .venv and compiled code.
    # A file with the same content keeps its time, or Numba would compile it again.
    rsync --recursive --checksum --delete --exclude=/.git --exclude=/.venv \
        --exclude-from="$checkout/.gitignore" "$checkout/" "$copy/"
    ln -sfn "$checkout/../shared" "$copy/../shared"  # sample files, which tests skip if absent
}

hash wine64 x86_64-w64-mingw32-gcc rsync 2>/dev/null || install_wine
once make_prefix
start_wine
once install_python
once download_wheels "$checkout/constraints.txt"
copy_working_tree
cd "$copy"
once unpack_wheels "$folder/requirements.txt"
once install_project "$folder/requirements.txt" pyproject.toml
# A test that hangs shows every thread's stack, and ends the run.
no_hang=(-o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true)
windows .venv/Scripts/python.exe -u -m pytest "${no_hang[@]}" "$@"
