project(
  'itt-collector',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.2',
  default_options: ['c_std=gnu11', 'warning_level=2'],
)

if host_machine.system() != 'linux' or meson.get_compiler('c').sizeof('void *') != 8
  error('itt-collector needs 64-bit Linux')
endif

add_project_arguments('-D_GNU_SOURCE', language: 'c')

agent_folder = get_option('libdir')
if not get_option('agent_only')
  python = import('python').find_installation(pure: false)
  agent_folder = python.get_install_dir() / 'collector'
endif

# So that an agent built on a new glibc loads on 2.28.
libdl = dependency('dl')
libdl_stand_in = []
if host_machine.cpu_family() in ['x86_64', 'aarch64']
  folder = meson.project_source_root() / 'collector/agent/old_libdl'
  libdl_stand_in = shared_library(
    'dl',
    'collector/agent/old_libdl/symbols.c',
    soversion: '2',
    link_args: '-Wl,--version-script=' + folder / host_machine.cpu_family() + '.map',
  )
  # By its path: as a target, it would give the agent a RUNPATH.
  libdl = declare_dependency(link_args: '-Wl,' + libdl_stand_in.full_path())
endif

agent = shared_module(
  'agent',
  'collector/agent.so.c',
  'collector/agent/address_space.c',
  'collector/agent/arena.c',
  'collector/agent/clock.c',
  'collector/agent/control.c',
  'collector/agent/counters.c',
  'collector/agent/handles.c',
  'collector/agent/session.c',
  'collector/agent/settings.c',
  'collector/agent/slots.c',
  'collector/agent/writer.c',
  'collector/agent/exit/allocator_pages.c',
  'collector/agent/exit/guide.c',
  'collector/agent/exit/hold.c',
  'collector/agent/exit/late_signals.c',
  'collector/agent/exit/launches.c',
  'collector/agent/exit/page_set.c',
  'collector/agent/exit/stale_pointers.c',
  'collector/agent/generated/generated.c',
  'collector/agent/generated/jit_lookup.c',
  'collector/agent/generated/perf_map.c',
  'collector/agent/heap/accesses.c',
  'collector/agent/heap/heap.c',
  'collector/agent/heap/poisson.c',
  'collector/agent/heap/sample_table.c',
  'collector/agent/heap/samples.c',
  'collector/agent/itt/arrays.c',
  'collector/agent/itt/control.c',
  'collector/agent/itt/counters.c',
  'collector/agent/itt/draft_file.c',
  'collector/agent/itt/formatting.c',
  'collector/agent/itt/heap.c',
  'collector/agent/itt/histograms.c',
  'collector/agent/itt/metadata.c',
  'collector/agent/itt/modules.c',
  'collector/agent/itt/names.c',
  'collector/agent/itt/records.c',
  'collector/agent/itt/spans.c',
  'collector/agent/itt/spellings.c',
  'collector/agent/itt/sync.c',
  'collector/agent/mappings/blocks.c',
  'collector/agent/mappings/changes.c',
  'collector/agent/mappings/ranges.c',
  'collector/agent/mappings/records.c',
  'collector/agent/mappings/tree.c',
  'collector/agent/modules/dynamic.c',
  'collector/agent/modules/elf_image.c',
  'collector/agent/modules/loader.c',
  'collector/agent/modules/modules.c',
  'collector/agent/modules/rescan.c',
  'collector/agent/python/arenas.c',
  'collector/agent/python/builds.c',
  'collector/agent/python/code.c',
  'collector/agent/python/frames.c',
  'collector/agent/python/free_lists.c',
  'collector/agent/python/hooking.c',
  'collector/agent/python/interpreter.c',
  'collector/agent/python/joining.c',
  'collector/agent/python/lines.c',
  'collector/agent/python/objects.c',
  'collector/agent/seccomp/filter.c',
  'collector/agent/seccomp/guard.c',
  'collector/agent/segment/lane.c',
  'collector/agent/segment/segment.c',
  'collector/agent/segment/shm_folder.c',
  'collector/agent/segment/unobserved.c',
  'collector/agent/shim/allocators.c',
  'collector/agent/shim/fork.c',
  'collector/agent/shim/hooks.c',
  'collector/agent/shim/loader.c',
  'collector/agent/shim/malloc.c',
  'collector/agent/shim/mappings.c',
  'collector/agent/shim/operators.c',
  'collector/agent/shim/rebinding.c',
  'collector/agent/shim/seccomp.c',
  'collector/agent/shim/shim.c',
  'collector/agent/shim/threads.c',
  'collector/agent/spans/moments.c',
  'collector/agent/spans/nesting.c',
  'collector/agent/spans/overlapping.c',
  'collector/agent/spans/spans.c',
  'collector/agent/spans/stopwatch.c',
  'collector/agent/spans/trace.c',
  'collector/agent/stacks/call_tree.c',
  'collector/agent/stacks/eh_frame.c',
  'collector/agent/stacks/known_stacks.c',
  'collector/agent/stacks/machine_code.c',
  'collector/agent/stacks/rules.c',
  'collector/agent/stacks/site_cache.c',
  'collector/agent/stacks/sites.c',
  'collector/agent/stacks/steps.c',
  'collector/agent/stacks/unwind.c',
  'collector/agent/stacks/window.c',
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  c_args: [
    '-DITT_COLLECTOR_VERSION="@0@"'.format(meson.project_version()),
    # C++ exceptions pass through the operators, and the unwinder through dlclose.
    '-fasynchronous-unwind-tables',
    '-fno-plt',
    # The fast paths then take the fewest lines of code.
    '-falign-functions=64',
  ],
  link_args: [
    '-Wl,-z,defs',
    # Hosts keep our function pointers for ever.
    '-Wl,-z,nodelete',
    # Lazy binding would enter the loader from inside an allocator.
    '-Wl,-z,now',
    # shim/operators.c writes to the symbol table, which must not share a page with code.
    '-Wl,-z,separate-code',
  ],
  link_depends: libdl_stand_in,
  dependencies: libdl,
  install: true,
  install_dir: agent_folder,
)

# A module has no soname, so a program that is linked to it remembers its whole path.
shared_module(
  'memprof_runtime',
  'collector/memprof_runtime.c',
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  # Or the compiler would turn its calloc into a call of calloc.
  c_args: '-fno-builtin',
  link_args: '-Wl,-z,now',
  link_depends: libdl_stand_in,
  dependencies: libdl,
  install: true,
  install_dir: agent_folder,
)

shared_module(
  'itt_jit_profiler',
  'collector/jit_profiler.c',
  objects: agent.extract_objects('collector/agent/arena.c'),
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  # The agent keeps a pointer to its table.
  link_args: ['-Wl,-z,defs', '-Wl,-z,nodelete'],
  link_depends: libdl_stand_in,
  dependencies: libdl,
  install: true,
  install_dir: agent_folder,
)

if get_option('agent_only')
  subdir_done()
endif

if host_machine.cpu_family() == 'x86_64'
  subdir('collector/agent/attach')
endif

shared_module(
  'frame_steps',
  'collector/tracee/frame_steps.c',
  objects: agent.extract_objects('collector/agent/stacks/eh_frame.c'),
  name_prefix: '',
  install: true,
  install_dir: agent_folder / 'tracee',
)

shared_module(
  'perf_map_search',
  'collector/reading/perf_map_search.c',
  name_prefix: '',
  install: true,
  install_dir: agent_folder / 'reading',
)

python.extension_module(
  '_native',
  'collector/engine/access_counts.c',
  'collector/engine/ages.c',
  'collector/engine/allowance.c',
  'collector/engine/bindings/block_queries.c',
  'collector/engine/blocks.c',
  'collector/engine/departures.c',
  'collector/engine/bindings/call_tree.c',
  'collector/engine/guard.c',
  'collector/engine/holdings.c',
  'collector/engine/inheritance.c',
  'collector/engine/ledger.c',
  'collector/engine/live_blocks.c',
  'collector/engine/marks.c',
  'collector/engine/merge.c',
  'collector/engine/bindings/native.c',
  'collector/engine/bindings/pump.c',
  'collector/engine/bindings/reader.c',
  'collector/engine/bindings/resident.c',
  'collector/engine/records.c',
  'collector/engine/resident/heap_use.c',
  'collector/engine/resident/pages.c',
  'collector/engine/resident/pieces.c',
  'collector/engine/resident/survey.c',
  'collector/engine/sample_scan.c',
  'collector/engine/site_columns.c',
  'collector/engine/site_rows.c',
  'collector/engine/site_store.c',
  'collector/engine/snapshot.c',
  'collector/engine/spool.c',
  install: true,
  subdir: 'collector/engine',
)

python.extension_module(
  '_loops',
  'collector/reachability/block_index.c',
  'collector/reachability/chunks.c',
  'collector/reachability/graph.c',
  'collector/reachability/loops.c',
  install: true,
  subdir: 'collector/reachability',
)

python.extension_module(
  '_walks',
  'collector/symbols/dwarf/walks.c',
  install: true,
  subdir: 'collector/symbols/dwarf',
)

# Every file of the package but its C, without a list to keep up to date.
listing = run_command(
  python,
  '-c',
  'import glob, os, sys; os.chdir(sys.argv[1]); print(*glob.glob("collector/**/*.*", recursive=True))',
  meson.project_source_root(),
  check: true,
)
foreach file : listing.stdout().split()
  if file.split('.')[-1] not in ['pyc', 'c', 'h', 'map', 'build']
    python.install_sources(file, preserve_path: true)
  endif
endforeach

subdir('deploy')
